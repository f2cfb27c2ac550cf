"""`toolpin run`."""

import sys

import click

from toolpin.cli import _completions
from toolpin.cli._options import example, selection_options
from toolpin.workspace.lock_mode import Selection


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
@selection_options
def command(selection: Selection, words: tuple[str, ...]) -> None:
    """Run a program or a pixi task inside the environment, and exit with its code."""
    from toolpin.activation import launch, run_cache
    from toolpin.install.ensure import prepare

    environment = prepare(selection)
    run_cache.remember(environment, sys.argv[2 : -len(words)])
    launch.run(environment, words)
