"""The environment variables that toolpin reads, and those that it sets."""

import json
import sys
from pathlib import Path

import pexpect
import pytest
from release.recorded import assert_kept
from support.doctor import script


@pytest.mark.parametrize("environment", ["default", "cpu"])
def test_an_activation_sets_the_same_values(sample, pixi, outer_environment, environment):
    """`CUDA_HOME` shows that `TOOLPIN_CUDA_TREE` is set while the manifest's values are read."""
    hook = json.loads(sample("shell-hook", "--json", "-e", environment).stdout)
    values = outer_environment | hook["environment_variables"]
    values = {name: value for name, value in values.items() if name not in hook["unset"]}
    prefix = values["CONDA_PREFIX"]
    assert values.pop("PATH").replace("/var/toolpin/launcher", "").startswith(f"{prefix}/bin:")
    assert values.pop("PIXI_EXE") == str(pixi)
    assert int(values.pop("MAX_JOBS")) >= 1
    assert values["TOOLPIN_TOOLCHAIN_KEY"] in values.pop("TORCH_EXTENSIONS_DIR")
    values = {name: value.replace(str(sample.root), "<root>") for name, value in values.items()}
    # The launcher stands for the compilers.
    real = {"cuda/bin/nvcc": "bin/nvcc", "cuda": "var/toolpin/cuda", "bin/": "bin/"}
    for own, place in real.items():
        values = {k: v.replace(f"var/toolpin/launcher/{own}", place) for k, v in values.items()}
    assert_kept("activation", environment, values)
    if environment == "default":
        assert Path(values["CUDA_HOME"].replace("<root>", str(sample.root)), "lib64").is_dir()


@pytest.mark.parametrize("name", ["TOOLPIN_LOCKED", "PIXI_LOCKED", "CI"])
def test_locked_refuses_a_stale_lock(workspace, name):
    workspace.edit("[dependencies]", '[dependencies]\nleft-pad = "*"')
    before = workspace.files()
    assert workspace("install", env={name: "true"}, check=False).returncode == 1
    assert workspace.files() == before


def test_locked_can_be_turned_off_in_ci(workspace):
    workspace.edit("[dependencies]", '[dependencies]\nleft-pad = "*"')
    variables = {"CI": "true", "TOOLPIN_LOCKED": "false"}
    assert workspace("run", "left-pad", env=variables).stdout == "padded 2.0\n"


@pytest.mark.parametrize("name", ["TOOLPIN_FROZEN", "PIXI_FROZEN"])
def test_frozen_uses_a_stale_lock(sample, name):
    sample.edit('left-pad = "*"', 'left-pad = "<2"')
    assert "left-pad-2.0" in sample("export", "explicit", env={name: "true"}).stdout


@pytest.mark.parametrize("name", ["TOOLPIN_OFFLINE", "PIXI_OFFLINE"])
def test_offline_asks_no_server(sample, site, name):
    site.requests.clear()
    assert sample("install", env={name: "true"}, check=False).returncode == 1
    assert site.requests == []


def test_a_bad_timeout_is_refused_by_name(project, site):
    variables = {"TOOLPIN_HTTP_TIMEOUT": "soon"}
    result = project("matrix", "--cpu", "-c", f"{site.url}/channel", env=variables, check=False)
    assert result.returncode == 1
    assert "TOOLPIN_HTTP_TIMEOUT" in result.stderr


def test_the_named_pixi_cache_and_job_count_are_used(sample, pixi, tmp_path):
    own = script(tmp_path / "own-pixi", f'touch "{tmp_path}/used"; exec "{pixi}" "$@"')
    variables = {"TOOLPIN_PIXI": own, "MAX_JOBS": "37"}
    assert sample("run", "printenv", "MAX_JOBS", env=variables).stdout == "37\n"
    assert (tmp_path / "used").exists()
    assert list(Path(sample.variables["PIXI_CACHE_DIR"]).rglob("left-pad"))


def test_scratch_files_go_to_the_named_folder(workspace, tmp_path):
    workspace("add", "left-pad", env={"TOOLPIN_CACHE_DIR": tmp_path / "scratch"})
    assert list((tmp_path / "scratch").iterdir())


def test_no_color(outer_environment):
    def is_coloured(**variables):
        variables = {**outer_environment, "TERM": "xterm", **variables}
        return b"\x1b[" in pexpect.run(f"'{sys.executable}' -m toolpin add", env=variables)

    assert is_coloured()
    assert not is_coloured(NO_COLOR="1")
