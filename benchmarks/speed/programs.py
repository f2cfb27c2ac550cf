"""Run the measured programs, and format tables."""

import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

TOOLPIN = str(Path(sysconfig.get_path("scripts"), "toolpin"))
"""The installed command, whose launcher is part of what a user waits for."""


def output_of(
    *command: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def table(*rows: tuple[str, ...]) -> str:
    lines = [rows[0], ("---",) * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + "\n"
