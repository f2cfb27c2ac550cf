"""`toolpin run`."""

import sys

import click

from toolpin import console
from toolpin.cli import _completions, _workspace
from toolpin.cli._options import example, lock_mode_options
from toolpin.workspace.lock_mode import LockMode


@click.command(
    "run",
    short_help="Run a command or task inside the environment.",
    context_settings={"allow_interspersed_args": False},
    epilog=example("toolpin run python train.py", "toolpin run -e cpu pytest -x"),
)
@click.argument(
    "words",
    metavar="CMD...",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    shell_complete=_completions.command_words,
)
@lock_mode_options
def command(environment: str | None, mode: LockMode, words: tuple[str, ...]) -> None:
    """Run a program or a pixi task inside the environment, and exit with its code."""
    from toolpin.activation import launch, run_cache
    from toolpin.install.ensure import ensure

    active = ensure(_workspace.require(), environment, mode)
    if not console.is_verbose():
        run_cache.remember(active, _workspace.here(), sys.argv[2 : -len(words)])
    launch.run(active, words)
