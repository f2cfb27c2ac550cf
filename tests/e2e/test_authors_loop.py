"""Editing, reading and debugging one's own extension, with the real compilers and ccache."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import sources

pytestmark = [pytest.mark.e2e]

DEBUG = {"TOOLPIN_DEBUG": "1"}
SETUP = """import os
from setuptools import Extension, setup
open(os.environ["TOOLPIN_RUNS"], "a").write("{name} ")
os.listdir(".")
setup(name="{name}", version="1", py_modules=[],
      ext_modules=[Extension("{name}", ["m.c"], extra_link_args=["-s"])])
"""
MODULE = """#include <Python.h>
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}", "{doc}"}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&module); }}
"""
LOAD = """import os
from torch.utils.cpp_extension import load
os.makedirs("built", exist_ok=True)
load("op", ["op.cpp", "k.cu"], build_directory=os.path.abspath("built"), is_python_module=False)
"""


def package(name, doc="first"):
    return {"setup.py": SETUP.format(name=name), "m.c": MODULE.format(name=name, doc=doc)}


def named_sources(workspace, library):
    """The files that its line table names, as a debugger finds them."""
    readelf = next(workspace.glob(".pixi/envs/default/bin/*-readelf"))
    shown = subprocess.check_output([readelf, "--debug-dump=info", "--dwarf-depth=1", library])
    units = re.findall(r"DW_AT_name .*?(\S+)\n.*DW_AT_comp_dir .*?(\S+)\n", shown.decode())
    return {Path(folder, name).resolve() for name, folder in units}


def changed_for_git(folder):
    return subprocess.check_output(["git", "status", "--porcelain"], cwd=folder, text=True)


def entries(folder):
    listed = json.loads((folder / "compile_commands.json").read_text())
    return {Path(one["file"]).name: one for one in listed}


@pytest.fixture
def workspace(toolpin, cpu_workspace, tmp_path):
    (root := tmp_path / "workspace").mkdir()
    for name in ("pixi.toml", "pixi.lock"):
        shutil.copy(cpu_workspace / name, root)

    def run(*arguments, env=None, **options):
        variables = {"CCACHE_DIR": tmp_path / "ccache", "TOOLPIN_RUNS": tmp_path / "runs"}
        (tmp_path / "runs").write_text("")
        done = toolpin(*arguments, cwd=root, env=variables | (env or {}), **options)
        done.scripts = (tmp_path / "runs").read_text().split()
        return done

    run.root = root
    yield run
    shutil.rmtree(root)


def test_an_editable_package_and_a_recipe(workspace, tmp_path):
    root, show = workspace.root, ("run", "python", "-Pc", "import ops; print(ops.__doc__)")
    ops = sources.repository(root / "ops", package("ops") | {".gitignore": "*.so\n"})
    archive = shutil.make_archive(
        root / "other-1", "gztar", sources.write(tmp_path / "a" / "o", package("other")).parent
    )
    workspace("add", "--editable", "./ops")
    workspace("add", "--pypi", f"other @ {Path(archive).as_uri()}")
    workspace("new", "mine")
    workspace("build", "mine")

    entry = entries(ops)["m.c"]
    subprocess.run([*entry["arguments"], "-fsyntax-only"], cwd=entry["directory"], check=True)
    assert changed_for_git(ops) == ""
    (ops / "compile_commands.json").write_text("the user's")
    assert workspace("install").scripts == []

    (ops / "m.c").write_text(MODULE.format(name="ops", doc="second"))
    edited = workspace(*show)
    assert (edited.stdout, edited.scripts) == ("second\n", ["ops"])
    assert (ops / "compile_commands.json").read_text() == "the user's"
    assert "m.c" in entries(root / ".pixi/envs/default/var/toolpin")

    def lines():
        [kernel] = root.glob(".pixi/envs/*/lib/python3.??/*/toolpin_kernels/mine/libmine.so")
        return named_sources(root, next(ops.glob("ops.*.so"))) | named_sources(root, kernel)

    assert lines() == set()
    own = {ops / "m.c", root / "recipes/mine/csrc/cpu.cpp"}
    assert set(workspace(*show, env=DEBUG).scripts) == {"ops"}
    assert own <= lines()
    for variables in ({}, DEBUG):
        said = workspace(*show, env=variables).stderr
        assert "0 files compiled, 1 from ccache" in said
        assert "Building mine" not in said
        assert own & lines() == (own if variables else set())


def test_a_first_use_build(toolpin, wheel_workspace, tmp_path):
    files = {
        "op.cpp": '#include <vector>\nextern "C" int value() { return std::vector{1}[0]; }\n',
        "k.cu": "__global__ void twice(float* x) { x[0] *= 2; }\n",
        ".gitignore": "built\n",
    }
    first, second = (sources.repository(tmp_path / name, files) for name in ("first", "second"))

    def load(folder, variables):
        """Returns how many files were compiled."""
        (log := tmp_path / "log").write_text("")
        variables = variables | {"CCACHE_DIR": tmp_path / "ccache", "CCACHE_LOGFILE": log}
        code = f"import os; os.chdir({str(folder)!r})\n{LOAD}"
        toolpin("run", "python", "-c", code, cwd=wheel_workspace, env=variables)
        return log.read_text().count("Result: cache_miss")

    def has_device_lines(folder):
        cuobjdump = wheel_workspace / ".pixi/envs/default/bin/cuobjdump"
        shown = subprocess.check_output([cuobjdump, "--dump-elf", folder / "built/op.so"])
        return b".debug_line" in shown

    assert load(first, DEBUG) == load(second, DEBUG) == 2
    assert has_device_lines(second)
    assert second / "op.cpp" in named_sources(wheel_workspace, second / "built/op.so")
    assert os.fsencode(first) not in (second / "built/op.so").read_bytes()

    assert load(second, {}) == 2
    assert not has_device_lines(second)
    assert named_sources(wheel_workspace, second / "built/op.so") == set()

    host, device = (entries(second)[name] for name in ("op.cpp", "k.cu"))
    subprocess.run([*host["arguments"], "-fsyntax-only"], cwd=host["directory"], check=True)
    [toolkit] = (one.partition("=")[2] for one in device["arguments"] if "--cuda-path=" in one)
    assert Path(toolkit, "include/cuda_runtime.h").exists()
    assert "--cuda-gpu-arch=sm_90" in device["arguments"]
    assert changed_for_git(second) == ""


@pytest.mark.parametrize("command", [("pack", "a.tar"), ("wheel", "apex")])
def test_no_debug_build_goes_to_others(toolpin, tmp_path, command):
    refused = toolpin(*command, cwd=tmp_path, env=DEBUG, check=False)
    assert (refused.returncode, "TOOLPIN_DEBUG=0" in refused.stderr) == (2, True)
