"""Time toolpin's commands beside pixi, conda-lock and DeepSpeed, and print Markdown tables.

    python -m benchmarks.speed [--only PART] [--rounds N] [--torch-from pypi]

It makes a CUDA workspace in a temporary folder and installs the baselines there; conda-lock solves
with the `micromamba` on PATH. The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import building, editing, installing, locking, starting
from benchmarks.speed.programs import TOOLPIN, output_of
from toolpin.commands.ensure import ensure
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace

FLAGS = ["--gpu", "h100"]
_PARTS = ("start", "lock", "install", "build", "edit")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=_PARTS, action="append")
    parser.add_argument("--rounds", type=int, default=3, help="of each part; locks get 4 more")
    parser.add_argument("--torch-from", choices=("conda", "pypi"), default="conda")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # An installed program has its bytecode, whether or not a checkout may write any.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        output_of(TOOLPIN, "init", *FLAGS, "--torch-from", options.torch_from)
        environment = ensure(Workspace.at(Path.cwd()), None, LockMode())
        pixi = environment.variables["PIXI_EXE"]
        parts = {
            "start": lambda: starting.report(pixi),
            "lock": lambda: locking.report(pixi, FLAGS, options.rounds + 4),
            "install": lambda: installing.report(pixi, options.rounds),
            "build": lambda: building.report(environment, options.rounds),
            "edit": lambda: editing.report(environment, options.rounds + 2),
        }
        met = [parts[name]() for name in options.only or parts]
    return 0 if all(met) else 1


sys.exit(main())
