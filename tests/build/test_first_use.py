"""`torch.utils.cpp_extension.load()` in a workspace: kills, many ranks, and another toolchain."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from support.doctor import Activated

from toolpin.build.startup import _toolpin_first_use as first_use

# The compiler waits at the pipe `gate` for as long as that is one.
LOAD = """import ctypes, os
from torch.utils.cpp_extension import load
load("op", ["op.cpp"], build_directory=os.path.abspath("built"), is_python_module=False)
print(ctypes.CDLL("built/op.so").value())
"""


@pytest.fixture(scope="module")
def old_torch(toolpin, wheel_workspace):
    """Before 2.14, torch's lock outlives its process."""
    return Activated(toolpin, wheel_workspace)


@pytest.fixture
def rank(old_torch, tmp_path):
    (tmp_path / "built").mkdir()
    (tmp_path / "op.cpp").write_text('#include "gate"\nextern "C" int value() { return 42; }\n')
    started = []

    def start(**variables):
        options = {"cwd": tmp_path, "env": old_torch.variables | variables, "text": True}
        command = [old_torch.python, "-c", LOAD]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(command, start_new_session=True, **pipes, **options))
        return started[-1]

    yield start
    for one in (each for each in started if each.poll() is None):
        os.killpg(one.pid, signal.SIGKILL)


@pytest.mark.e2e
def test_eight_ranks_end_well_after_their_builder_is_killed(rank, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    builder = rank()
    with gate.open("w"):  # It opens when the compiler has come.
        others = [rank() for _ in range(7)]
        os.killpg(builder.pid, signal.SIGKILL)
        gate.unlink()
        gate.touch()
    said = [one.communicate(timeout=240)[0] for one in (*others, rank())]
    assert [one.splitlines()[-1] for one in said] == ["42"] * 8, said
    assert "".join(said).count("taking over the killed build") == 1
    assert not [*tmp_path.glob("built/lock*")]


@pytest.mark.e2e
def test_a_frameworks_own_folder_follows_the_toolchain(rank, tmp_path):
    (tmp_path / "gate").touch()
    times = []
    for key in ("first", "first", "second"):
        assert rank(TOOLPIN_TOOLCHAIN_KEY=f"key-{key}").communicate()[0].endswith("42\n")
        times.append((tmp_path / "built/op.o").stat().st_mtime_ns)
    assert times[0] == times[1] != times[2]


# As those of pybind11 3, this module starts in two phases, so Python does not register it.
BY_NAME = """import importlib, pathlib
from torch.utils.cpp_extension import load
pathlib.Path("op.cpp").write_text('''#include <Python.h>
static PyModuleDef one = {PyModuleDef_HEAD_INIT, "op"};
PyMODINIT_FUNC PyInit_op() { return PyModuleDef_Init(&one); }
''')
made = load("op", ["op.cpp"], build_directory=str(pathlib.Path("built").resolve()))
pathlib.Path("op.py").write_text("")
importlib.invalidate_caches()
assert importlib.util.find_spec("op").origin.endswith("op.py")
pathlib.Path("op.py").unlink()
assert importlib.import_module("op") is made and made.__file__.endswith("op.so")
"""


@pytest.mark.e2e
def test_a_loaded_module_can_be_imported_and_hides_no_other(old_torch, tmp_path):
    (tmp_path / "built").mkdir()
    command = [old_torch.python, "-c", BY_NAME]
    subprocess.run(command, cwd=tmp_path, env=old_torch.variables, check=True)


@pytest.fixture
def waiter(tmp_path, monkeypatch):
    monkeypatch.setattr(first_use, "_ABANDONED_SECONDS", 1)
    monkeypatch.setattr(first_use, "_RENEWED_SECONDS", 0.05)
    baton, answers = first_use.Baton(str(tmp_path / "lock")), []
    thread = threading.Thread(target=lambda: answers.append(baton.try_acquire()), daemon=True)

    def answer(seconds):
        thread.ident or thread.start()
        thread.join(seconds)
        return answers

    return answer


def test_a_builder_on_another_node_is_respected(waiter, tmp_path):
    theirs = first_use.Baton(str(tmp_path / "lock"))
    theirs._own = "other-node 1@1"
    assert theirs.try_acquire()
    assert waiter(2) == []
    theirs.release()
    assert waiter(60) == [False]


@pytest.mark.parametrize("text", ["other-node 1@1", ""])
def test_a_lock_that_nobody_renews_is_taken_over(waiter, tmp_path, text):
    for name in ("lock", "lock.next"):  # The second is that of one who died while taking over.
        (tmp_path / name).write_text(text)
    assert waiter(60) == [True]
    assert f" {os.getpid()}@" in (tmp_path / "lock").read_text()


def test_torchs_own_lock_is_respected_while_it_is_open(waiter, tmp_path):
    with (tmp_path / "lock").open("w"):
        assert waiter(2) == []
    assert waiter(60) == [True]


def test_a_ninja_that_outlives_its_python_is_waited_for(waiter, tmp_path):
    (tmp_path / "ninja").symlink_to(sys.executable)
    (tmp_path / "lock").write_text(first_use._name_of(2**22 + 1).replace("never", "1"))
    command = ["./ninja", "-c", "input()"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE) as ninja:
        assert waiter(1) == []
        ninja.communicate(b"\n")
    assert waiter(60) == [True]
