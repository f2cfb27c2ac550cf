"""`toolpin bench`. The benchmark itself is part of `toolpin_kernels`."""

import importlib
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from toolpin.build.recipes.build import build
from toolpin.build.recipes.built_kernels import NAME
from toolpin.build.recipes.known_recipes import KnownRecipes, built_in_folder
from toolpin.commands.ensure import ensure
from toolpin.errors import ToolpinError
from toolpin.system import process
from toolpin.workspace import jobs, layout
from toolpin.workspace.environment import Environment
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace


def bench(
    workspace: Workspace,
    environment: str | None,
    mode: LockMode,
    recipes: Sequence[str],
    arguments: Sequence[str],
) -> int:
    """Build `recipes`, or else every one, and run their benchmark. Returns its exit code."""
    available = KnownRecipes(workspace.root)
    available.check(recipes)  # A typo is reported before gigabytes are installed.
    active = ensure(workspace, environment, mode)
    built = build(active, recipes, available)
    jobs.start(active.prefix, layout.install_record(workspace.root, active.name))
    return _run(active, [*(recipes or built.recipes), *arguments])


def _run(environment: Environment, arguments: Sequence[str]) -> int:
    """Run it in the environment's Python, on this terminal, and return its exit code."""
    code = process.capture(
        [environment.paths.python, "-m", f"{NAME}.bench", *arguments],
        stdin=None,
        stdout=None,
        stderr=None,
        # `-m` imports from the working folder first, where a user's `torch/` could lie.
        cwd=environment.paths.site_packages,
        env=environment.variables,
    ).returncode
    if code == -signal.SIGKILL:
        raise ToolpinError(
            "the benchmark was killed, most likely for lack of memory",
            hint="run smaller cases with `--quick` or `--case`",
        )
    if code < 0:
        raise ToolpinError(
            f"the benchmark crashed: {signal.strsignal(-code)}",
            hint="the last case named above was running; `--case` runs it alone",
        )
    return code


def show_report(arguments: Sequence[str]) -> int:
    """Run it here, for `--show`, which needs no workspace, build or torch."""
    # A bare package, because the real one's `__init__` imports torch.
    package = sys.modules["toolpin_bench"] = ModuleType("toolpin_bench")
    package.__path__ = [str(built_in_folder() / "bench")]
    code: int = importlib.import_module(f"{package.__name__}.__main__").main(arguments)
    return code
