"""toolpin on systems other than Linux."""

import subprocess
import sys

import pytest


@pytest.fixture
def on(project, outer_environment):
    def run(system, machine, *arguments, modules):
        # The standard library reads the system's name while it is imported.
        script = (
            f"import platform, sys, {modules}\n"
            f"sys.platform, platform.machine = {system!r}, lambda: {machine!r}\n"
            "from toolpin.__main__ import main; main()"
        )
        command = [sys.executable, "-c", script, *arguments]
        variables = outer_environment | project.variables
        options = {"cwd": project.root, "env": variables, "capture_output": True, "text": True}
        return subprocess.run(command, **options)

    return run


def test_windows_is_pointed_to_wsl(on):
    done = on("win32", "AMD64", "init", modules="click")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
    assert "`wsl --install`" in done.stderr


def test_a_mac_locks_for_linux(on, project, channel):
    done = on("darwin", "arm64", "init", "--cpu", "-c", channel.url, modules="urllib.request, uuid")
    assert done.returncode == 0, done.stderr
    assert "/linux-64/pytorch-" in project.lock.read_text()
