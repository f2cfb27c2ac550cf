"""Waiting for another process, on file systems with `flock` and without."""

import errno
import fcntl
import json
import os
import subprocess
import sys

import pytest

from toolpin.errors import ToolpinError
from toolpin.system import holders
from toolpin.system.mutex import Mutex

NO_FLOCK = """
import errno, fcntl
def refuse(*arguments): raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = refuse
"""
HOLD = """
import sys, pathlib
from toolpin.system.mutex import Mutex
with Mutex.CACHE.at(pathlib.Path(sys.argv[1]), shared=len(sys.argv) > 2):
    print(flush=True)
    input()
"""
COUNT = """
import sys, pathlib, time
from toolpin.system.mutex import Mutex
path = pathlib.Path(sys.argv[1])
for _ in range(10):
    with Mutex.CACHE.at(path.with_name("mutex")):
        number = int(path.read_text())
        time.sleep(0.002)
        path.write_text(str(number + 1))
"""


@pytest.fixture(params=["flock", "no flock"])
def start(request, monkeypatch):
    """Start a script on the same kind of file system as the test has."""
    monkeypatch.setenv("TOOLPIN_LOCK_TIMEOUT", "0.2")
    prelude, started = NO_FLOCK * (request.param != "flock"), []
    if prelude:
        monkeypatch.setattr(fcntl, "flock", fcntl.flock)
        exec(prelude, {})

    def run(script, *arguments):
        command = [sys.executable, "-c", prelude + script, *arguments]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=os.environ | PATIENT, **options))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


PATIENT = {"TOOLPIN_LOCK_TIMEOUT": ""}


def test_a_wait_names_the_holder_and_ends_when_that_is_killed(start, tmp_path):
    holder = start(HOLD, path := tmp_path / "mutex")
    holder.stdout.readline()
    with pytest.raises(ToolpinError, match=f"process {holder.pid} "), Mutex.CACHE.at(path):
        pass
    holder.kill()
    holder.wait()
    with Mutex.CACHE.at(path):
        pass
    assert os.listdir(tmp_path) == ["mutex"]


def test_shared_holders_keep_out_only_an_exclusive_one(start, tmp_path):
    start(HOLD, path := tmp_path / "mutex", "shared").stdout.readline()
    with Mutex.CACHE.at(path, shared=True):
        pass
    with pytest.raises(ToolpinError, match="gave up"), Mutex.CACHE.at(path):
        pass


def test_no_two_hold_it_at_once(start, tmp_path):
    (path := tmp_path / "count").write_text("0")
    assert [one.wait() for one in [start(COUNT, path) for _ in range(4)]] == [0] * 4
    assert path.read_text() == "40"


def test_without_flock_a_dead_node_is_outwaited(tmp_path, monkeypatch, capsys):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(holders, "ABANDONED_SECONDS", 0.2)
    (tmp_path / "mutex.holder-v1-0").write_text(json.dumps(["node7", "", 1, "1", "ada", False]))
    with Mutex.CACHE.at(tmp_path / "mutex"):
        assert "process 1 of ada on node7" in " ".join(capsys.readouterr().err.split())


def test_a_workspace_without_flock_can_be_changed_and_installed(workspace, outer_environment):
    script = f"{NO_FLOCK}\nfrom toolpin.__main__ import main; main()"
    options = {"cwd": workspace.root, "env": outer_environment | workspace.variables, "timeout": 99}
    subprocess.run([sys.executable, "-c", script, "add", "left-pad"], check=True, **options)
    said = subprocess.check_output([sys.executable, "-c", script, "run", "left-pad"], **options)
    assert said == b"padded 2.0\n"
