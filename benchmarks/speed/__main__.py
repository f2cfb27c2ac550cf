"""Time toolpin's commands beside pixi, uv, pip, conda-lock and DeepSpeed, in Markdown tables.

    python -m benchmarks.speed [--quick] [--only PART] [--command NAME] [PROJECT_FILE...]

The part `commands` times each command, on workspaces in a temporary folder. The other parts go into
one job each, and install their baselines; conda-lock solves with the `micromamba` on PATH. The exit
status is 1 if a target is missed.
"""

import argparse
import functools
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed import building, commands, editing, explaining, installing, locking, reading
from benchmarks.speed.programs import TOOLPIN, Failed, output_of
from toolpin.cli import COMMANDS
from toolpin.commands.ensure import ensure
from toolpin.workspace.environment import Environment
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace

FLAGS = ["--gpu", "h100"]
_PARTS = ("commands", "read", "explain", "lock", "install", "exec", "build", "edit")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("projects", nargs="*", type=Path, help="dependency files, for torch 2.11")
    parser.add_argument("--quick", action="store_true", help="one round of the faster commands")
    parser.add_argument("--only", choices=_PARTS, action="append")
    parser.add_argument("--command", choices=COMMANDS, action="append", default=[])
    parser.add_argument("--rounds", type=int, default=3, help="of each part; locks get 4 more")
    parser.add_argument("--torch-from", choices=("conda", "pypi"), default="conda")
    options = parser.parse_args()
    projects = [path.absolute() for path in options.projects]
    rounds = 1 if options.quick else options.rounds

    @functools.cache
    def environment() -> Environment:
        output_of(TOOLPIN, "init", *FLAGS, "--torch-from", options.torch_from)
        return ensure(Workspace.at(Path.cwd()), None, LockMode())

    parts: dict[str, Callable[[], bool]] = {
        "commands": lambda: commands.report(projects, options.command, rounds, quick=options.quick),
        "read": reading.report,
        "explain": explaining.report,
        "lock": lambda: locking.report(environment().variables["PIXI_EXE"], FLAGS, rounds + 4),
        "install": lambda: installing.report(environment().variables["PIXI_EXE"], rounds),
        "exec": lambda: installing.report_exec(environment().paths.python),
        "build": lambda: building.report(environment(), rounds),
        "edit": lambda: editing.report(environment(), rounds + 2),
    }
    chosen = options.only or (["commands"] if options.quick or options.command else parts)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # An installed program has its bytecode, whether or not a checkout may write any.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        try:
            met = [parts[name]() for name in chosen]
        except Failed as failure:
            sys.exit(str(failure))
    return 0 if all(met) else 1


sys.exit(main())
