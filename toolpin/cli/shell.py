"""`toolpin shell`."""

import click

from toolpin import console
from toolpin.cli._options import example, selection_options, shell_option
from toolpin.errors import ToolpinError
from toolpin.workspace.lock_mode import Selection


@click.command(
    "shell",
    short_help="Start a shell inside the environment.",
    epilog=example("toolpin shell", "toolpin shell -e cpu --shell fish"),
)
@shell_option
@selection_options
def command(selection: Selection, shell: str | None) -> None:
    """Start your shell inside the environment, installing it first if needed."""
    from toolpin.activation import shells
    from toolpin.install.ensure import prepare

    environment = prepare(selection)
    if shells.is_inside(environment):
        raise ToolpinError(
            f"this shell is already inside `{environment.name}`",
            hint="type `exit` first if you want a fresh one",
        )
    console.say(f"Entering `{environment.name}`; type `exit` to leave")
    shells.enter(environment, shells.detect(shell))
