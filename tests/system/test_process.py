"""A killed toolpin leaves no program behind."""

import os
import select
import signal
import subprocess
import sys

import pytest

# Only the shell's child holds the pipe, as a compiler that a build script has started.
FOLLOW = """import signal
from toolpin.system import process
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under `nohup`.
script = "(exec 3> held; echo started; exec sleep 300) & wait"
process.follow(["sh", "-c", script], lambda said: print(said.decode(), end="", flush=True), None)
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_what_a_program_has_started_ends_with_toolpin(tmp_path, ending):
    os.mkfifo(tmp_path / "held")
    command = [sys.executable, "-c", FOLLOW]
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as toolpin, (tmp_path / "held").open() as held:
        assert toolpin.stdout.readline() == b"started\n"
        os.killpg(toolpin.pid, ending)
        assert select.select([held], [], [], 60)[0] == [held]
