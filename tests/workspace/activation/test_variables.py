import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SHELLS = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(name), reason=f"no {name}"))
    for name in ("bash", "zsh", "fish")
]


def parse(output):
    return dict(pair.split("=", 1) for pair in output.split("\0") if pair)


def inside(workspace, **options):
    return parse(workspace("run", "env", "-0", **options).stdout)


def folder_with(path, *names):
    path.mkdir(parents=True)
    for name in names:
        (path / name).touch()
    return str(path)


def test_the_toolchain_is_named_by_absolute_paths(workspace):
    variables = inside(workspace)
    prefix = workspace.root / ".pixi" / "envs" / "default"
    tools = "bin/x86_64-conda-linux-gnu"
    assert variables["CC"] == f"{prefix}/var/toolpin/launcher/{tools}-gcc"
    assert variables["CXX"] == f"{prefix}/var/toolpin/launcher/{tools}-g++"
    assert variables["CUDAHOSTCXX"] == f"{prefix}/{tools}-g++"
    assert (variables["TORCH_CUDA_ARCH_LIST"], variables["CUDAARCHS"]) == ("9.0", "90-real")
    for part in ("bin/nvcc", "include/cuda_runtime.h", "lib64/stubs/libcuda.so", "nvvm/bin/cicc"):
        assert Path(variables["CUDA_HOME"], part).resolve(strict=True).is_relative_to(prefix)
    assert "LD_LIBRARY_PATH" not in variables


def test_the_outer_toolchain_is_scrubbed_and_the_rest_stays(workspace, tmp_path, no_gpu):
    toolkit = folder_with(tmp_path / "cuda" / "lib64", "libcudart.so.13")
    stubs = folder_with(tmp_path / "cuda" / "lib64" / "stubs", "libcuda.so.1")
    driver = folder_with(tmp_path / "driver", "libcuda.so.1")
    mixed = folder_with(tmp_path / "mixed", "libcuda.so.1", "libnvidia-ml.so.1", "libcublas.so.11")
    own = folder_with(tmp_path / "mpi", "libmpi.so")
    leaks = dict.fromkeys(
        ("CUDA_HOME", "CC", "CPATH", "PYTHONPATH", "CXXFLAGS", "NVCC_APPEND_FLAGS"), "/leak"
    )
    mine = {"CUDA_VISIBLE_DEVICES": "1", "SLURM_PROCID": "3", "odd.name": "a\n$(b) 'c' é"}
    variables = inside(
        workspace,
        env={
            **leaks,
            **mine,
            "VIRTUAL_ENV": "/leak/venv",
            "CONDA_PREFIX": "/leak/conda",
            "PATH": f"/leak/venv/bin:/leak/conda/bin:/mine/bin:{no_gpu}",
            "LD_LIBRARY_PATH": ":".join([toolkit, stubs, driver, "/leak/conda/lib", own, mixed]),
        },
    )
    assert [name for name, value in variables.items() if "/leak" in value] == []
    assert {name: variables[name] for name in mine} == mine
    assert "/mine/bin" in variables["PATH"].split(":")
    first, second, view = variables["LD_LIBRARY_PATH"].split(":")
    assert (first, second) == (driver, own)
    assert sorted(os.listdir(view)) == ["libcuda.so.1", "libnvidia-ml.so.1"]


def test_the_manifests_own_variables_and_scripts_apply(workspace):
    script = workspace.root / "my env.sh"
    script.write_text("echo chatter\nIFS=:\nexport FROM_SCRIPT=$CONDA_DEFAULT_ENV\n")
    workspace.edit(
        "[tasks]",
        '[activation]\nscripts = ["my env.sh"]\n'
        'env = { MINE = "$MINE:$PIXI_PROJECT_ROOT", CC = "clang" }\n[tasks]',
    )
    assert "sets CC, which replaces your own value" in " ".join(workspace("install").stderr.split())
    variables = parse(workspace("run", "toolpin", "run", "env", "-0", env={"MINE": "a"}).stdout)
    assert variables["FROM_SCRIPT"] == "project"
    assert variables["MINE"] == f"a:{workspace.root}"
    assert variables["CC"].endswith("-gcc")
    script.unlink()
    assert "my env.sh` does not exist" in workspace.refuses("run", "true")


def test_an_open_shell_is_told_when_its_toolchain_changes(workspace):
    result = workspace("run", "sh", "-c", "toolpin init --arch 8.0 && toolpin install")
    assert "this shell still has the old toolchain's variables" in result.stderr


def test_a_venv_is_left_for_good(workspace, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    script = (
        f'. {tmp_path}/venv/bin/activate; eval "$(toolpin shell-hook -s bash)"; deactivate; gcc'
    )
    assert workspace("run", "bash", "-c", script).stdout == "gcc 14.3.0\n"


def test_the_extension_cache_follows_toolchain_and_architectures(workspace):
    def cache():
        return inside(workspace)["TORCH_EXTENSIONS_DIR"]

    first = cache()
    workspace.edit("[dependencies]", '[dependencies]\nleft-pad = "*"')
    assert cache() == first
    workspace("init", "--arch", "8.0")
    second = cache()
    workspace("init", "--gcc", "13")
    assert len({first, second, cache()}) == 3


def test_max_jobs_is_the_users_if_set(workspace):
    assert 1 <= int(inside(workspace)["MAX_JOBS"]) <= os.cpu_count()
    assert inside(workspace, env={"MAX_JOBS": "97"})["MAX_JOBS"] == "97"


def test_activating_again_inside_changes_nothing(workspace):
    assert parse(workspace("run", "toolpin", "run", "env", "-0").stdout).items() >= {
        (name, value) for name, value in inside(workspace).items() if name not in ("_", "PWD")
    }


@pytest.mark.parametrize("shell", SHELLS)
def test_the_hook_gives_what_run_gives(workspace, shell, outer_environment):
    workspace.edit("[tasks]", '[activation.env]\nODD = "it\'s \\\\ \\"a\\" `b` *\\n"\n[tasks]')
    outer = {"CUDA_HOME": "/leak", "PYTHONPATH": "/leak"}
    hook = workspace("shell-hook", "--shell", shell, env=outer).stdout
    result = subprocess.run(
        [shell, "-c", hook + "env -0"],
        env={**outer_environment, **workspace.variables, **outer},
        capture_output=True,
        text=True,
    )
    assert result.stderr == ""
    got, expected = parse(result.stdout), inside(workspace, env=outer)
    assert got["ODD"] == 'it\'s \\ "a" `b` *\n'
    assert "PYTHONPATH" not in got
    own = ("_", "SHLVL", "PWD", "OLDPWD")
    assert {name for name in expected if got.get(name) != expected[name]} <= set(own)


def test_the_hook_as_json(workspace):
    hook = json.loads(workspace("shell-hook", "--json", env={"PYTHONPATH": "/leak"}).stdout)
    assert hook["environment_variables"]["CXX"] == inside(workspace)["CXX"]
    assert "PYTHONPATH" in hook["unset"]
    assert "HOME" not in hook["environment_variables"]


@pytest.mark.parametrize("shell", SHELLS)
def test_shell_reads_commands_and_returns_their_code(workspace, shell):
    result = workspace("shell", "--shell", shell, input="nvcc\nexit 7\n", check=False)
    assert (result.stdout, result.returncode) == ("nvcc 12.9.86\n", 7)


def test_shell_refuses_to_nest(workspace):
    result = workspace("shell", "--shell", "bash", input="toolpin shell\n", check=False)
    assert "already inside `default`" in result.stderr


def test_run_passes_arguments_codes_and_signals(workspace):
    words = ["-e", "--json", "a b", "$HOME", ""]
    assert workspace("run", "printf", "%s|", *words).stdout == "|".join(words) + "|"
    assert workspace("run", "sh", "-c", "exit 42", check=False).returncode == 42
    killed = workspace("run", "sh", "-c", "kill -PIPE $$", check=False)
    assert killed.returncode == -signal.SIGPIPE
    assert "neither a task nor a program" in workspace.refuses("run", "nonesuch", code=127)


def test_a_task_sees_what_a_program_sees(workspace):
    own = '[activation.env]\nCXXFLAGS = "$CXXFLAGS -g"\nCPATH = "/mine"\n'
    workspace.edit("[tasks]", f'{own}[tasks]\nshow = "env -0"')
    task = parse(workspace("run", "show", env={"CPATH": "/leak"}).stdout)
    direct = inside(workspace)
    differing = {name for name in direct if task.get(name) != direct[name]}
    assert differing <= {"_", "PWD", "SHLVL", "TOOLPIN_UNDO"}


SAFE = {"TORCH_NO_COMPILER_WRAPPER": "1", "CCACHE_DEPEND": "1"}


def test_ccache_is_safe_also_where_the_manifest_does_not_say_so(workspace):
    for name in SAFE:
        workspace.edit(f'{name} = "1"\n', "")
    workspace.edit("[tasks]", '[tasks]\nshow = "env -0"')
    outer = dict.fromkeys(SAFE, "")
    for done in (
        workspace("run", "env", "-0", env=outer),
        workspace("run", "show", env=outer),
        workspace("shell", "--shell", "bash", input="env -0\n", env=outer),
    ):
        assert parse(done.stdout).items() >= SAFE.items()


def test_ccache_is_safe_under_plain_pixi(workspace, pixi, outer_environment):
    variables = outer_environment | workspace.variables | {"CONDA_OVERRIDE_CUDA": "99"}
    said = subprocess.check_output([pixi, "run", "env", "-0"], cwd=workspace.root, env=variables)
    assert parse(said.decode()).items() >= SAFE.items()


def test_a_task_survives_an_empty_cache_variable(workspace):
    workspace.edit("[tasks]", '[tasks]\nwhich = "nvcc"')
    workspace("install")
    assert workspace("run", "which", env={"PIXI_CACHE_DIR": ""}).stdout == "nvcc 12.9.86\n"


def test_an_odd_folder_name_stays_text(project, channel):
    root = project.root / "a b $(touch pwned) `touch pwned` 'c\""
    project("init", root, "-c", channel.url)
    variables = inside(project, cwd=root)
    assert variables["PIXI_PROJECT_ROOT"] == str(root)
    assert " " not in variables["CC"]
    assert project("shell", "-s", "bash", cwd=root, input="gcc\n").stdout == "gcc 14.3.0\n"
    assert list(project.root.rglob("pwned")) == []


def test_the_tool_never_imports_torch_and_help_stays_light():
    code = "import sys; from toolpin.cli import execute; execute(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert {"rattler", "rich", "tomlkit", "torch"} & set(loaded.split()) == set()
