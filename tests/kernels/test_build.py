"""Small recipes through the real compilers."""

import ctypes
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import replace

import pytest

from toolpin.errors import ToolpinError
from toolpin.kernels import store
from toolpin.kernels.build import build
from toolpin.kernels.wheel import write_wheel
from toolpin.toolchain.arch import parse_archs

pytestmark = pytest.mark.e2e

EXPORT = 'extern "C" __attribute__((visibility("default")))'
KERNEL = f"""
#include <installed.h>
__global__ void fill(float* out) {{ out[threadIdx.x] = 1; }}
{EXPORT} void launch(float* out) {{ fill<<<1, 32>>>(out); }}
{EXPORT} const char* file(int own) {{ return own ? __FILE__ : header; }}
"""


def returning(value, head=""):
    return f"{head}\n{EXPORT} int answer() {{ return {value}; }}\n"


def installed(environment, **changes):
    return replace(environment, installation=replace(environment.installation, **changes))


def library(environment, name="mine"):
    return environment.paths.site_packages / "toolpin_kernels" / name / f"lib{name}.so"


def answer(environment, name="mine"):
    """Call a copy: the loader would hand back what it has loaded from the same path."""
    with tempfile.NamedTemporaryFile(dir=environment.state, delete=False) as copy:
        copy.write(library(environment, name).read_bytes())
    return ctypes.CDLL(copy.name).answer()


def readelf(environment, *arguments):
    (program,) = (environment.prefix / "bin").glob("*-readelf")
    command = [program, "-W", *arguments, library(environment)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def run(sandbox, environment, *names):
    return build(environment, names, sandbox.catalog)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXI_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def cpu(sandbox, cpu_tools):
    return sandbox.environment(cpu_tools)


def test_the_package_holds_python_libraries_and_the_toolchain(sandbox, cpu):
    sandbox.recipe("mine", returning(1))
    sandbox.recipe("unwanted", "not C++")
    for name in ("mine/sub/part.py", "mine/notes.txt", "mine/.hidden/x.py", "_core/core.py"):
        sandbox.write(name, "")
    result = run(sandbox, cpu, "mine")
    assert sorted(result.contents) == [
        "__init__.py",
        "_core/core.py",
        "bench/__init__.py",
        "mine/__init__.py",
        "mine/build.json",
        "mine/libmine.so",
        "mine/sub/part.py",
        "py.typed",
    ]
    assert json.loads(library(cpu).with_name("build.json").read_text()) == {
        "format": 1,
        "recipe": "mine",
        "device": "cpu",
        "kind": "c",
        "toolchain": cpu.toolchain.to_json(),
    }
    shutil.rmtree(sandbox.root / "recipes/mine/sub")
    assert run(sandbox, cpu, "mine").compiled == []
    assert not library(cpu).with_name("sub").exists()


def test_only_a_change_of_content_rebuilds(sandbox, cpu):
    source = sandbox.recipe("mine", returning("A + B", '#include "a.h"'), cxx_flags=["-DB=10"])
    header = sandbox.write("_include/a.h", "#define A 1", built_in=True)
    assert run(sandbox, cpu).compiled == ["mine"]

    log = cpu.state / "kernels" / cpu.key / ".ninja_log"
    before = log.read_bytes(), library(cpu).stat().st_ino
    source.touch()
    assert run(sandbox, cpu).compiled == []
    assert (log.read_bytes(), library(cpu).stat().st_ino) == before

    for path, old, new, expected in [
        (header, "1", "2", 12),
        (source, "A + B", "A * B", 20),
        (source.with_name("recipe.toml"), "B=10", "B=30", 60),
    ]:
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, (1, 1))
        assert run(sandbox, cpu).compiled == ["mine"]
        assert answer(cpu) == expected


def test_another_workspace_takes_from_the_cache_only_what_its_own_files_would_give(
    sandbox, cpu, other_sandbox, cpu_tools
):
    there = other_sandbox.environment(cpu_tools)
    for each, environment in ((sandbox, cpu), (other_sandbox, there)):
        each.recipe("mine", returning("A + B", '#include "a.h"\n#include <b.h>'))
        each.write("_include/a.h", "#define A 1", built_in=True)
        (environment.prefix / "include").mkdir()
        (environment.prefix / "include/b.h").write_text("#define B 10")
    run(sandbox, cpu)
    first = store.current(cpu.workspace.caches, cpu.state, cpu.key)
    assert len(first) == 2

    def afresh():
        shutil.rmtree(there.state, ignore_errors=True)
        result = run(other_sandbox, there)
        assert [*result.compiled, *result.restored] == ["mine"]
        return "compiled" if result.compiled else "restored", answer(there)

    assert afresh() == ("restored", 11)
    for entry in first:
        entry.write_bytes(entry.read_bytes()[:-1])
    assert afresh() == ("compiled", 11)
    hiding = other_sandbox.write("mine/a.h", "#define A 2")
    assert afresh() == ("compiled", 12)
    hiding.unlink()
    assert afresh() == ("restored", 11)
    (there.prefix / "include/b.h").write_text("#define B 20")
    assert afresh() == ("compiled", 21)


def test_a_cache_that_cannot_be_written_fails_no_build(sandbox, cpu, tmp_path):
    (tmp_path / "cache").write_text("")
    sandbox.recipe("mine", returning(1))
    assert run(sandbox, cpu).compiled == ["mine"]


def test_odd_names_and_flags_stay_text(sandbox, cpu):
    text = "$HOME `id` 'a' $out; #"
    sandbox.recipe(
        "mine",
        returning("sizeof(TEXT) + MORE", '#include "h $x#.h"'),
        file="a 'b' $c:/k $in.cpp",
        include_dirs=["in c$"],
        cxx_flags=[f'-DTEXT="{text}"'],
    )
    header = sandbox.write("mine/in c$/h $x#.h", "#define MORE 0")
    run(sandbox, cpu)
    assert run(sandbox, cpu).compiled == []
    header.write_text("#define MORE 100")
    run(sandbox, cpu)
    assert answer(cpu) == len(text) + 101


def test_outer_flags_and_search_paths_are_ignored(sandbox, cpu):
    sandbox.recipe("mine", returning(1, '#if __has_include("outer.h")\n#error leak\n#endif'))
    outer = str(sandbox.write("outer/outer.h", "").parent)
    leaks = {"CPLUS_INCLUDE_PATH": outer, "CXXFLAGS": "--nonsense", "LD_RUN_PATH": "/outer"}
    run(sandbox, replace(cpu, variables={**cpu.variables, **leaks}))
    assert "PATH" not in readelf(cpu, "--dynamic")


def test_the_library_stands_alone_and_exports_only_its_interface(sandbox, cpu):
    head = "#include <omp.h>\n#include <string>\nint hidden() { return omp_get_max_threads(); }"
    sandbox.recipe("mine", returning("std::stoi(std::to_string(hidden()))", head), openmp=True)
    run(sandbox, cpu)
    dynamic = readelf(cpu, "--dynamic")
    assert "libgomp.so.1" in dynamic
    assert not any(word in dynamic for word in ("libstdc++", "libgcc", "RPATH", "RUNPATH"))
    rows = [line.split() for line in readelf(cpu, "--dyn-syms").splitlines()]
    assert [row[7] for row in rows if len(row) > 7 and row[6].isdigit()] == ["answer"]


def test_a_loaded_library_is_replaced_and_not_overwritten(sandbox, cpu):
    sandbox.recipe("mine", returning(1))
    run(sandbox, cpu)
    loaded = ctypes.CDLL(str(library(cpu)))
    sandbox.recipe("mine", returning(2))
    run(sandbox, cpu)
    assert (loaded.answer(), answer(cpu)) == (1, 2)


def test_a_failure_shows_the_users_file_and_keeps_what_did_compile(sandbox, cpu, capsys):
    sandbox.recipe("a_good", returning(1))
    source = sandbox.recipe("mine", returning("undeclared_name"))
    with pytest.raises(ToolpinError, match=r"could not build `mine`$") as caught:
        run(sandbox, replace(cpu, variables={**cpu.variables, "MAX_JOBS": "2"}))
    output = capsys.readouterr().err
    assert f"{source}:2:" in output
    assert "undeclared_name" in output
    assert str(cpu.state) in caught.value.hint
    good = cpu.state / "kernels" / cpu.key / "a_good" / "0_k.o"
    compiled_at = good.stat().st_mtime_ns
    source.write_text(returning(2))
    run(sandbox, cpu)
    assert (answer(cpu), good.stat().st_mtime_ns) == (2, compiled_at)


def test_a_missing_symbol_fails_the_build(sandbox, cpu, capsys):
    sandbox.recipe("mine", returning("absent()", "int absent();"))
    with pytest.raises(ToolpinError, match="could not build"):
        run(sandbox, cpu)
    assert "absent()" in capsys.readouterr().err


def test_other_recipes_stay_installed_only_while_they_are_current(sandbox, cpu, capsys):
    for name in ("mine", "same", "edited", "deleted"):
        sandbox.recipe(name, returning(1))
    run(sandbox, cpu)
    sandbox.recipe("edited", returning(2))
    shutil.rmtree(sandbox.root / "recipes/deleted")
    assert "same/libsame.so" not in run(sandbox, cpu, "mine").contents
    assert "removed the out-of-date `deleted`, `edited`" in capsys.readouterr().err
    assert answer(cpu, "same") == 1
    assert not library(cpu, "edited").parent.exists()


def test_a_new_toolchain_rebuilds_and_removes_the_old_work_even_if_it_fails(sandbox, cpu):
    sandbox.recipe("mine", returning(1))
    sandbox.recipe("other", returning(1))
    run(sandbox, cpu)
    assert run(sandbox, installed(cpu, key="second"), "mine").compiled == ["mine"]
    assert not library(cpu, "other").parent.exists()
    sandbox.recipe("other", "not C++")
    with pytest.raises(ToolpinError):
        run(sandbox, installed(cpu, key="third"), "other")
    assert not library(cpu).parent.exists()


def test_builds_at_once_compile_once(sandbox, cpu):
    sandbox.recipe("mine", returning(7))
    with multiprocessing.get_context("fork").Pool(8) as pool:
        builds = [pool.apply_async(build, (cpu, [], sandbox.catalog)) for _ in range(8)]
        assert sorted(len(each.get().compiled) for each in builds) == [0] * 7 + [1]
    assert answer(cpu) == 7


def test_a_killed_build_does_not_block_the_next(sandbox, cpu):
    sandbox.recipe("mine", returning(7, '#include "slow.h"'))
    pipe = sandbox.root / "recipes/mine/slow.h"
    os.mkfifo(pipe)
    child = multiprocessing.get_context("fork").Process(target=run, args=(sandbox, cpu))
    child.start()
    # Opening returns once the compiler has opened the other end.
    with pipe.open("w"):
        os.kill(child.pid, signal.SIGKILL)
        child.join()
    pipe.unlink()
    pipe.write_text("")
    assert run(sandbox, cpu).compiled == ["mine"]
    assert answer(cpu) == 7


def test_cuda_wheels_are_identical_across_paths_and_follow_the_architecture(
    sandbox, other_sandbox, cuda_tools, tmp_path
):
    here, there = sandbox.environment(cuda_tools), other_sandbox.environment(cuda_tools)
    there = replace(there, variables={**there.variables, "NVCC_APPEND_FLAGS": "-lineinfo"})
    wheels = []
    for each, environment in ((sandbox, here), (other_sandbox, there)):
        (environment.prefix / "include").mkdir()
        (environment.prefix / "include/installed.h").write_text("const char* header = __FILE__;")
        each.recipe("mine", KERNEL, file="a $b/k $c.cu", sources=["a $b/k $c.cu", "host.cpp"])
        each.write("mine/host.cpp", returning("CUDART_VERSION", "#include <cuda_runtime_api.h>"))
        result = build(environment, [], each.catalog, rebuild=True)
        assert result.compiled == ["mine"]
        wheels.append(write_wheel(result.contents, tmp_path).read_bytes())
    assert wheels[0] == wheels[1]
    assert "libcudart" not in readelf(here, "--dynamic")
    major, minor = map(int, here.toolchain.nvcc.split(".")[:2])
    assert answer(here) == 1000 * major + 10 * minor
    assert run(sandbox, here).compiled == []

    shutil.rmtree(there.state)
    assert run(other_sandbox, there).restored == ["mine"]

    for_hopper = library(here).read_bytes()
    run(sandbox, installed(here, toolchain=replace(here.toolchain, archs=parse_archs(["8.6"]))))
    assert library(here).read_bytes() != for_hopper
