"""Which Python doctor examines, and what becomes of probes that hang or crash."""

import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
from support.doctor import doctor, script

from toolpin.system import process


@pytest.fixture
def bare(tmp_path):
    """A venv, and the file that it takes for torch."""
    venv.create(tmp_path / "venv", symlinks=True)
    [site] = (tmp_path / "venv").glob("lib/python*/site-packages")
    return tmp_path / "venv", site / "torch.py"


def is_gone(record):
    status = Path("/proc", record.read_text().strip(), "stat")
    for _ in range(100):
        try:
            if status.read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False


def hanging_torch(record):
    """Like ninja, it starts a child in a process group of its own."""
    return (
        "import os, subprocess, time\n"
        "child = subprocess.Popen(['sleep', '600'], preexec_fn=os.setpgrp)\n"
        f"with open({str(record)!r}, 'w') as record: record.write(str(child.pid))\n"
        "time.sleep(600)"
    )


def test_probes_that_hang_become_findings_and_are_ended(bare, tmp_path, outer_environment):
    python, torch = bare
    torch.write_text(hanging_torch(tmp_path / "torch.pid"))
    for name in ("nvidia-smi", "c++"):
        script(tmp_path / "bin" / name, f"sleep 600 & echo $! > {tmp_path}/{name}.pid; wait")
    variables = {**outer_environment, "PATH": f"{tmp_path}/bin:{os.defpath}", "CXX": None}
    started = time.monotonic()
    found = doctor("--python", python, "--timeout", 2, cwd=tmp_path, env=variables)
    assert time.monotonic() - started < 15
    for what in ("`import torch`", "c++`", "`nvidia-smi` failed: it"):
        assert f"{what} did not answer within 2 s" in found.about("probe-failed")
    assert all(is_gone(tmp_path / f"{name}.pid") for name in ("torch", "nvidia-smi", "c++"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_probes(bare, tmp_path, ending):
    python, torch = bare
    torch.write_text(hanging_torch(record := tmp_path / "torch.pid"))
    command = [sys.executable, "-m", "toolpin", "doctor", "--python", python]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as doctor:
        while doctor.poll() is None and not (record.exists() and record.read_text()):
            time.sleep(0.02)
        doctor.send_signal(ending)
        assert doctor.wait(10) == 130
    assert is_gone(record)


def test_crashes_are_told_without_their_control_characters(toolpin, bare, tmp_path):
    python, torch = bare
    torch.write_text(
        "import ctypes\nprint('\\033[2Jerror: ouch\\a', flush=True)\nctypes.string_at(1)"
    )
    script(tmp_path / "bin" / "nvidia-smi", "kill -SEGV $$")
    variables = {"PATH": tmp_path / "bin", "CXX": "no-such-compiler"}
    result = toolpin("doctor", "--python", python, cwd=tmp_path, env=variables, check=False)
    assert result.returncode == 1
    said = " ".join(result.stdout.split())
    assert "`import torch` was ended by signal 11 (Segmentation fault) error: ouch fix" in said
    assert "`nvidia-smi` failed: it was ended by signal 11" in said
    assert "`no-such-compiler` is not on `PATH`" in said
    assert not list(python.rglob("__pycache__"))


def test_output_without_end_is_bounded():
    outcome = process.run(["yes"], 0.3)
    assert outcome.hung
    assert 0 < len(outcome.output) < 2 << 20


def test_outside_a_toolpin_workspace_it_takes_the_active_python(bare, tmp_path, outer_environment):
    python, _ = bare
    (tmp_path / "pixi.toml").write_text('[workspace]\nchannels = []\nplatforms = ["linux-64"]\n')
    none = {**outer_environment, "VIRTUAL_ENV": None, "CONDA_PREFIX": None}
    for active in ({"CONDA_PREFIX": python}, {"PATH": f"{python}/bin:{os.defpath}"}):
        found = doctor(cwd=tmp_path, env=none | active)
        assert f"`{python}/bin/python` finds no package `torch`" in found.about("torch-missing")


def test_it_takes_the_python_that_exec_takes(toolpin, tmp_path, outer_environment):
    venv.create(tmp_path / ".venv", symlinks=True)
    (inner := tmp_path / "src").mkdir()
    none, python = {"VIRTUAL_ENV": "", "CONDA_PREFIX": ""}, f"`{tmp_path}/.venv/bin/python`"
    assert python in toolpin("exec", "true", cwd=inner, env=none, check=False).stderr
    assert python in doctor(cwd=inner, env=outer_environment | none).about("torch-missing")


def test_a_program_that_is_no_python(tmp_path, outer_environment):
    found = doctor("--python", "true", cwd=tmp_path, env=outer_environment)
    assert "did not describe itself" in found.about("probe-failed")


def test_it_refuses_what_it_cannot_examine_and_installs_nothing(workspace):
    assert "hint: run `toolpin install`" in workspace.refuses("doctor")
    assert not (workspace.root / ".pixi" / "envs").exists()
    assert "no environment `other`" in workspace.refuses("doctor", "-e", "other")
    assert "neither a program" in workspace.refuses("doctor", "--python", "nowhere", code=2)
    assert "only one" in workspace.refuses("doctor", "--python", "python3", "-e", "x", code=2)
