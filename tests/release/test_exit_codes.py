"""Exit codes. Those of commands that print JSON are also in `test_json.py`."""

import os
import signal
import subprocess
import sys

from release.recorded import assert_kept

TOOLPIN = [sys.executable, "-m", "toolpin"]


def codes(project, *lines):
    return {line: project(*line.split(), check=False).returncode for line in lines}


def test_outside_a_workspace(project):
    lines = ("--version", "no-such-command", "info --no-such-flag", "add", "info", "explain")
    assert_kept("exit-codes", "outside a workspace", codes(project, *lines))


def test_run(sample):
    (sample.root / "plain").write_text("#!/bin/sh\n")
    (sample.root / "own.sh").write_text("exit 42\n")
    sample.edit("[tasks]", '[tasks]\nfailing = "exit 7"')
    lines = ("run true", "run sh own.sh", "run failing", "run ./plain", "run no-such-program")
    assert_kept("exit-codes", "run", codes(sample, *lines))


def test_with_a_stale_lock(sample):
    sample.edit('left-pad = "*"', 'left-pad = "<2"')
    lines = ("lock --check", "install --locked", "export explicit", "export explicit --frozen")
    assert_kept("exit-codes", "with a stale lock", codes(sample, *lines))


def test_diff(sample):
    (sample.root / "other.lock").write_text(sample.lock.read_text().replace("1.12.1", "1.12.2"))
    lines = ("diff other.lock", "diff other.lock --exit-code", "diff pixi.lock --exit-code")
    assert_kept("exit-codes", "diff", codes(sample, *lines))


def test_a_closed_pipe(outer_environment):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run([*TOOLPIN, "completion", "bash"], stdout=pipe, env=outer_environment)
    assert_kept("exit-codes", "a closed pipe", done.returncode)


def test_ctrl_c(outer_environment):
    with subprocess.Popen(
        [*TOOLPIN, "explain"],
        stdin=subprocess.PIPE,
        env=outer_environment,
        # A test run in the background ignores the signal, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"line\n" * 2**18)  # More than a pipe holds, so it has begun to read.
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
    assert_kept("exit-codes", "Ctrl-C", process.returncode)
