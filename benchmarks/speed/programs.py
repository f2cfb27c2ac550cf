"""Run the measured programs, and format tables."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

TOOLPIN = str(Path(sysconfig.get_path("scripts"), "toolpin"))
"""The installed command, whose launcher is part of what a user waits for."""


def output_of(
    *command: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


class Timing(NamedTuple):
    wall: float
    cpu: float
    """With all that the program has started."""
    peak_megabytes: float
    """Of its largest process."""


class Failed(Exception):
    pass


def timed(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    saying: str | None = None,
) -> Timing:
    """The program must exit with 0, or else, if `saying` is given, print that."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        output.seek(0)
        said = output.read()
    if saying not in said if saying else process.returncode:
        raise Failed(f"`{shlex.join(map(str, command))}` failed:\n{said}")
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def table(*rows: tuple[str, ...]) -> str:
    lines = [rows[0], ("---",) * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + "\n"
