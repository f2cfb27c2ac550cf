"""The launcher that `toolpin run` gives to builds that a user starts, with the real compilers."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import sources
from support.doctor import Activated, driver

from toolpin.build.launcher.compile.slots import Slots

KERNEL = "__global__ void k() {}\n"
TORCHS = "-Itorch/include"
NINJA = """rule cxx
  command = $$CXX -MMD -MF $out.d $flags -c $in -o $out
  depfile = $out.d
  deps = gcc
build a.o: cxx {source}
  flags = {flags}
"""


@pytest.fixture(scope="module")
def real(toolpin, cuda_workspace):
    return Activated(toolpin, cuda_workspace)


@pytest.fixture
def shell(real, tmp_path):
    own = {"CCACHE_DIR": str(tmp_path / "ccache"), "TMPDIR": str(tmp_path)}

    def run(script, **more):
        variables = real.variables | own | {name: str(value) for name, value in more.items()}
        options = {"cwd": tmp_path, "env": variables, "text": True, "stdout": subprocess.PIPE}
        done = subprocess.run(["bash", "-ec", script], stderr=subprocess.STDOUT, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    run.hits = lambda: int(re.search(r"direct_cache_hit\t(\d+)", run("ccache --print-stats"))[1])
    return run


def archs(shell, flags, **variables):
    said = shell(f"nvcc {flags} -c a.cu; cuobjdump --list-elf a.o", **variables)
    return sorted(re.findall(r"sm_(\d+)\.cubin", said))


@pytest.mark.e2e
def test_only_torchs_builds_get_the_targets_architectures(shell, tmp_path):
    sources.write(tmp_path, {"a.cu": KERNEL})
    assert archs(shell, f"{TORCHS} -gencode arch=compute_35,code=sm_35") == ["90"]
    assert archs(shell, "-arch=sm_75") == ["75"]
    sources.write(tmp_path, {"CMakeCache.txt": "\nTORCH_LIBRARY:FILEPATH=libtorch.so\n"})
    assert archs(shell, "-arch=sm_75") == ["90"]


@pytest.mark.e2e
def test_the_users_list_and_this_machines_gpu_count_too(shell, real, tmp_path):
    sources.write(tmp_path, {"a.cu": KERNEL})
    assert archs(shell, TORCHS, TORCH_CUDA_ARCH_LIST="3.5;8.0;9.0") == ["80", "90"]
    path = f"{driver(tmp_path, 'NVIDIA A100, 580.65.06, 8.0')}:{real.variables['PATH']}"
    listed = "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80"
    assert archs(shell, f"{TORCHS} {listed}", PATH=path) == ["80", "90"]


@pytest.mark.e2e
def test_outside_the_activation_a_stand_in_is_the_compiler(shell, tmp_path):
    sources.write(tmp_path, {"a.cu": KERNEL})
    assert archs(shell, f"{TORCHS} -arch=sm_75", TOOLPIN_LAUNCHER_PYTHON="/gone") == ["75"]


@pytest.mark.e2e
def test_a_users_own_project_keeps_its_paths_and_its_output(shell, tmp_path):
    text = "const char* place = __FILE__;\n"
    sources.write(tmp_path, {"one/a.cpp": text, "two/a.cpp": text})
    for name in ("one", "two", "two"):
        said = shell(f"cd {name}; g++ -g -c $PWD/a.cpp; strings a.o")
        assert set(re.findall(rf"{tmp_path}/(\w+)", said)) == {name}
    assert shell.hits() == 1
    assert shell("cd one; $CXX -MM -c a.cpp") == "a.o: a.cpp\n"


@pytest.mark.e2e
def test_a_loader_finds_its_files_in_any_folder_and_still_sees_an_edit(shell, tmp_path):
    def build(name, macro="1"):
        root = tmp_path / name
        source = str(root / "generated/a.cpp").replace(" ", "$ ")
        plan = NINJA.format(source=source, flags=f"-DPLACE='\"{macro}\"'")
        text = '#include <cstddef>\n#include "a.h"\n#warning hello\nconst char* NAME = PLACE;\n'
        files = {"ops/op/build.ninja": plan, "generated/a.cpp": text}
        if not root.exists():
            sources.write(root, files | {"generated/a.h": "#define NAME before\n"})
        return shell(
            'ninja -C "$THERE"; nm "$THERE/a.o"; strings "$THERE/a.o"', THERE=root / "ops/op"
        )

    build("first")
    (tmp_path / "first").rename(tmp_path / "gone")
    assert f"{tmp_path}/a home/deeper/generated/a.cpp:3" in build("a home/deeper")
    assert shell.hits() == 1
    assert "no work to do" in build("a home/deeper")
    (tmp_path / "a home/deeper/generated/a.h").write_text("#define NAME after\n")
    assert " after\n" in build("a home/deeper")
    for name in ("third", "fourth"):
        assert f"\n{tmp_path}/{name}/x\n" in build(name, f"{tmp_path}/{name}/x")


@pytest.mark.e2e
def test_all_builds_of_a_machine_share_its_slots(shell, tmp_path):
    wrapper = '#!/bin/sh\nmkdir busy || exit 1\nsleep 0.3; "$@"; rmdir busy\n'
    sources.write(tmp_path, {"wrapper": wrapper} | {f"{n}.cpp": f"int a{n};\n" for n in range(4)})
    script = f"chmod +x wrapper; for n in 0 1 2 3; do $CXX {TORCHS} -c $n.cpp & done; wait"
    assert shell(script, MAX_JOBS=1, CCACHE_PREFIX=tmp_path / "wrapper") == ""
    assert len([*tmp_path.glob("*.o")]) == 4


def test_a_suspended_build_holds_up_no_other(tmp_path):
    slots = Slots(str(tmp_path), 1, str(tmp_path))
    if not (child := os.fork()):
        with slots.one():
            os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(0)
    os.waitpid(child, os.WUNTRACED)
    with slots.one():
        assert Path(tmp_path, "slot-1").read_text() == str(os.getpid())
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def test_a_machines_lower_limit_ends_by_itself(tmp_path):
    (slots := Slots(str(tmp_path), 4, str(tmp_path))).reduce(2)
    assert slots.count == 2
    os.utime(tmp_path / "limit-2", (time.time() - 3600,) * 2)
    assert slots.count == 4
