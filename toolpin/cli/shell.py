"""`toolpin shell`."""

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import example, lock_mode_options, shell_name, shell_option
from toolpin.errors import ToolpinError
from toolpin.workspace.lock_mode import LockMode


@click.command(
    "shell",
    short_help="Start a shell inside the environment.",
    epilog=example("toolpin shell", "toolpin shell -e cpu --shell fish"),
)
@shell_option
@lock_mode_options
def command(environment: str | None, mode: LockMode, shell: str | None) -> None:
    """Start your shell inside the environment, installing it first if needed."""
    from toolpin.activation import shells
    from toolpin.install.ensure import ensure

    active = ensure(_workspace.require(), environment, mode)
    if shells.is_inside(active):
        raise ToolpinError(
            f"this shell is already inside `{active.name}`",
            hint="type `exit` first if you want a fresh one",
        )
    console.say(f"Entering `{active.name}`; type `exit` to leave")
    shells.enter(active, shell_name(shell))
