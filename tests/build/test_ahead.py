"""`toolpin build` for extensions that a loader compiles at first use."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from toolpin.build.first_use import ops
from toolpin.documents.manifest.model import Manifest
from toolpin.tools.caches import Caches

BY_TORCH = """import ctypes, os
from torch.utils.cpp_extension import load
source = os.path.join(os.path.dirname(__file__), "op.cpp")
library = load("op", [source], ["-march=native"], is_python_module=False)
print(ctypes.CDLL(library).value())
"""
# As FlashInfer's, it writes its own `build.ninja`. It starts faster than torch.
OWN_LOADER = """import ctypes, os, pathlib, subprocess
def build(source, folder="~/.cache/loader/op", flags="", link=""):
    (folder := pathlib.Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
    compiler = "$$CUDACXX -Xcompiler" if source.endswith(".cu") else "$$CXX"
    (folder / "build.ninja").write_text(
        f"rule compile\\n command = {compiler} -fPIC {flags} -c $in -o $out\\n"
        f"rule link\\n command = $$CXX -shared $in {link} -o $out\\n"
        f"build op.o: compile {os.path.abspath(source).replace(' ', '$ ')}\\n"
        "build op.so: link op.o\\n"
    )
    subprocess.run(["ninja", "-C", folder], check=True)
    return folder / "op.so"
def load(*arguments, **options):
    print(ctypes.CDLL(build(*arguments, **options).absolute()).value())
"""
FILES = {
    "by_torch.py": BY_TORCH,
    "loader.py": OWN_LOADER,
    "op.cpp": '#include "value.h"\nextern "C" int value() { return VALUE; }\n',
    "value.h": "#define VALUE 42\n",
    "broken.cpp": "int value() { return missing; }\n",
    "unlinked.cpp": "int elsewhere(); int value() { return elsewhere(); }\n",
    "op.cu": "__global__ void fill(int* x) { *x = MAJOR; }\n",
}
LOAD = "import loader; loader.load('op.cpp')"


class Real:
    """A real workspace with the lock of another, and a home folder and a ccache of its own."""

    def __init__(self, toolpin, locked, folder):
        self._toolpin, self.root, self.home = toolpin, folder / "workspace", folder / "home"
        shutil.copytree(locked, self.root, ignore=shutil.ignore_patterns(".*", "recipes"))
        self._manifest = (self.root / "pixi.toml").read_text()
        self.results = self.root / ".pixi/envs/default/var/toolpin/first-use"
        self.home.mkdir()
        self._log = folder / "ccache.log"
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.variables = {"HOME": self.home, "XDG_CACHE_HOME": caches}
        self.variables |= {"CCACHE_DIR": folder / "ccache", "CCACHE_LOGFILE": self._log}

    def list(self, **entries):
        lines = "".join(f"{name} = {json.dumps(code)}\n" for name, code in entries.items())
        self.append(f"[tool.toolpin.first-use]\n{lines}")

    def append(self, text):
        (self.root / "pixi.toml").write_text(f"{self._manifest}\n{text}")

    def __call__(self, *words, code=0):
        done = self._toolpin(*words, cwd=self.root, env=self.variables, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    def first_job(self, code):
        """Its last word, and how many files it has compiled with an empty ccache."""
        shutil.rmtree(self.variables["CCACHE_DIR"], ignore_errors=True)
        self._log.write_text("")
        done = self._toolpin("run", "python", "-c", code, cwd=self.root, env=self.variables)
        log = self._log.read_text()
        assert "Result: " in log
        return done.stdout.split()[-1], log.count("Result: cache_miss")


def with_sources(real):
    for name, text in FILES.items():
        (real.root / name).write_text(text)
    for name in ("op.cpp", "op.cu"):  # The store may have the results of an earlier run.
        (real.root / name).write_text(f"{FILES[name]}// {os.urandom(8).hex()}\n")
    return real


@pytest.fixture(scope="module")
def installed(toolpin, cpu_workspace, tmp_path_factory):
    real = Real(toolpin, cpu_workspace, tmp_path_factory.mktemp("ahead"))
    yield real
    shutil.rmtree(real.root)


@pytest.fixture
def cpu(installed):
    return with_sources(installed)


@pytest.mark.e2e
def test_the_first_load_at_another_path_compiles_nothing(cpu, toolpin, tmp_path):
    cpu.list(op="import by_torch")
    assert "Built `op`" in cpu("build", "op")
    there = Real(toolpin, cpu.root, tmp_path / "elsewhere")
    assert there.first_job("import by_torch") == ("42", 0)
    assert all(path.stat().st_mode & 0o004 for path in there.results.rglob("*"))

    # Another project with the same entry gets none of this one's code.
    shutil.rmtree(there.results)
    (there.root / "value.h").write_text("#define VALUE 7\n")
    there("install")
    assert not there.results.exists()
    shutil.rmtree(there.root)


@pytest.mark.e2e
def test_it_is_up_to_date_only_while_nothing_has_changed(cpu, monkeypatch, tmp_path):
    cpu.list(op=LOAD)
    assert "Built `op`" in cpu("build", "op")
    assert not [*cpu.home.iterdir()]
    assert "Up to date: `op`" in cpu("build", "op")
    with monkeypatch.context() as another_job:
        another_job.setitem(cpu.variables, "TMPDIR", tmp_path)
        assert "Up to date: `op`" in cpu("build", "op")
    (cpu.root / "value.h").write_text("#define VALUE 43\n")
    assert "1 file compiled" in cpu("build", "op")
    (cpu.root / "loader.py").write_text(OWN_LOADER.replace("-fPIC", "-fPIC -O1"))
    assert "1 file compiled" in cpu("build", "op")
    assert "1 file compiled" in cpu("build", "op", "--rebuild")
    shutil.rmtree(cpu.variables["CCACHE_DIR"])
    (cpu.root / "value.h").touch()
    assert "0 files compiled, 1 from ccache" in cpu("build", "op")
    assert cpu.first_job(LOAD) == ("43", 0)
    shutil.rmtree(cpu.home / ".cache")

    cpu.list()
    cpu("install")
    assert not [*cpu.results.iterdir()]


@pytest.mark.e2e
def test_a_loader_with_nothing_left_to_do_still_yields_its_files(cpu):
    code = "import loader; loader.load('op.cpp', 'built')"
    cpu.list(own=code)
    cpu("run", "python", "-c", code)
    assert "0 files compiled, 1 from ccache" in cpu("build", "own")
    cpu.variables["TOOLPIN_DEBUG"] = "1"
    cpu("build", "own")
    del cpu.variables["TOOLPIN_DEBUG"]
    assert "From the cache" not in cpu("install")
    shutil.rmtree(cpu.root / "built")
    assert cpu.first_job(code) == ("42", 0)


@pytest.mark.e2e
def test_each_failure_is_explained_and_stops_no_other_entry(cpu):
    entries = {
        "broken": "import loader; loader.load('broken.cpp')",
        "unlinked": "import loader; loader.build('unlinked.cpp')",
        "idle": "import loader",
        "absent": "print('ld: cannot find -laio')\nimport opps",
        "fine": LOAD,
    }
    cpu.list(**entries)
    said = cpu("build", *entries, code=1)
    assert re.search(r"`broken` did not build \S*broken.cpp:1:22: error: .missing", said)
    assert "missing" in Path(re.search(r"the whole log: (\S+)", said)[1]).read_text()
    assert "`unlinked` did not build `op.so` needs a symbol that no library defines" in said
    assert "`absent` did not build ModuleNotFoundError: No module named 'opps'" in said
    assert "`idle` did not build it has compiled nothing" in said
    assert [path.name for path in cpu.results.iterdir()] == ["fine"]


@pytest.mark.e2e
def test_a_packages_ops_are_built_by_its_name(cpu):
    cpu.append(
        "[tool.toolpin.extensions.ninja]\n"
        f'first-use = {{ host = "{LOAD}", prebuilt = "import zlib", off = false }}\n'
        'cuda-first-use = { device = "raise SystemExit(1)", off = "raise SystemExit(1)" }\n'
    )
    said = cpu("build", "Ninja")
    assert "Built `ninja.host`" in said
    assert "Nothing to build: `ninja.prebuilt`" in said
    assert "skipped `ninja.device`: this environment has no CUDA" in said
    assert "needs CUDA" in cpu("build", "ninja.device", code=1)


@pytest.mark.e2e
def test_each_gpu_of_the_target_finds_its_files(toolpin, cuda_workspace, tmp_path):
    real = with_sources(Real(toolpin, cuda_workspace, tmp_path))
    real.variables["TOOLPIN_GPU"] = "a100,h100"
    flags = "-DMAJOR={0} -gencode=arch=compute_{0}0,code=sm_{0}0"
    build = f"import loader; loader.build('op.cu', flags=f'{flags}')"
    asking = "import torch; major = torch.cuda.get_device_capability()[0]\n"
    real.list(
        asks=asking + build.format("{major}") + "\ntorch.ones(1).cuda()",
        fixed=build.format(8),
    )
    said = real("build", "asks", "fixed", code=1)
    assert "`asks` has stopped after its build, since line 3 of `asks` uses a GPU" in said
    assert "`fixed` did not build it has code for 8.0, and none that runs on 9.0" in said
    assert [real.first_job(build.format(major))[1] for major in (8, 9)] == [0, 0]
    shutil.rmtree(real.root)


@pytest.mark.parametrize(
    ("table", "words", "said"),
    [
        ("op = 3", "", "`op` in `[tool.toolpin.first-use]` of"),
        ('op = " "', "", "must be a string of Python code"),
        ('"../op" = "import ops"', "", "`../op` in `[tool.toolpin.first-use]` of"),
        ('my.op = "import ops"', "", "`my.op` in `[tool.toolpin.first-use]` of"),
        ('op = "python load.py"', "", "is not Python code: invalid syntax (line 1) python load.py"),
        ('fused_adam = "import ops"', "", "has the name of a recipe"),
        ('bias-act = "import ops"', "bias_act", "did you mean `bias-act`?"),
        ('op = "import ops"', "op --wheel out", "it has no wheel"),
        ("[tool.toolpin.extensions.ninja.first-use]\nop = true", "", "Python code, or `false`"),
        (
            'ninja = "import ops"\n[tool.toolpin.extensions.ninja.first-use]\nop = "import ops"',
            "",
            "has the name of a package",
        ),
    ],
)
def test_a_wrong_entry_is_refused_before_anything_is_installed(workspace, table, words, said):
    workspace.manifest.write_text(
        f"{workspace.manifest.read_text()}\n[tool.toolpin.first-use]\n{table}\n"
    )
    assert said in workspace.refuses("build", *words.split(), code=2 if words else 1)
    assert not (workspace.root / ".pixi" / "envs").exists()


def test_the_table_changes_no_lock_and_outlives_a_new_toolchain(workspace, outer_environment):
    table = '\n[tool.toolpin.first-use]\nbias-act = "import ops"\n'
    workspace.manifest.write_text(workspace.manifest.read_text() + table)
    workspace("lock", "--check")
    workspace("init", "--gpu", "a100")
    assert table in workspace.manifest.read_text()
    asking = {"_TOOLPIN_COMPLETE": "bash_complete", "COMP_WORDS": "toolpin build bi"}
    assert workspace(env=asking | {"COMP_CWORD": 2}).stdout == "plain,bias-act\n"


def test_cleaning_keeps_the_results_of_todays_entries(workspace):
    table = '\n[tool.toolpin.first-use]\nop = "import ops"\n'
    workspace.manifest.write_text(workspace.manifest.read_text() + table)
    key = workspace("cache", "key", "--kernels").stdout.split("-")[-2]
    caches = Caches(Path(workspace.variables["PIXI_CACHE_DIR"]))
    [op] = ops.of(Manifest.read(workspace.manifest), None)
    homes = [op.home(caches, key), op.home(caches, "old"), replace(op, code="").home(caches, key)]
    for home in homes:
        (home / "0" / "objects").mkdir(parents=True)
    spared = json.loads(workspace("cache", "clean", "--json").stdout)["spared"]
    assert [one["kind"] for one in spared] == ["first-use build"] * 2
    workspace("cache", "clean", "--built-wheels")
    assert [home.exists() for home in homes] == [True, False, False]


def test_a_pyproject_can_have_indented_code(tmp_path):
    text = '[tool.toolpin.first-use]\nop = """\n  import ops\n  ops.load()\n"""\n'
    [op] = ops.checked(Manifest(tmp_path / "pyproject.toml", text), None, ())
    assert (op.name, op.code) == ("op", "import ops\nops.load()\n")
