"""Run the measured programs, and format tables."""

import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

TOOLPIN = str(Path(sysconfig.get_path("scripts"), "toolpin"))
"""The installed command, whose launcher is part of what a user waits for."""
# A process of its own, since a child's peak memory starts at that of its parent.
_CLOCK = """import os, sys, time
started, to_stderr = time.perf_counter(), [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=to_stderr)
_, status, used = os.wait4(child, 0)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)
sys.exit(status != 0)"""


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
    done = subprocess.run(
        [sys.executable, "-IS", "-c", _CLOCK, *command],
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if saying not in done.stderr if saying else done.returncode:
        raise Failed(f"`{shlex.join(map(str, command))}` failed:\n{done.stderr}")
    return Timing(*map(float, done.stdout.split()))


def table(*rows: tuple[str, ...]) -> str:
    lines = [rows[0], ("---",) * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + "\n"
