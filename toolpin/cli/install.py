"""`toolpin install`."""

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import example, lock_mode_options
from toolpin.workspace.lock_mode import LockMode


@click.command(
    "install", short_help="Install the environment.", epilog=example("toolpin install --locked")
)
@lock_mode_options
def command(environment: str | None, mode: LockMode) -> None:
    """Install the locked environment, locking first if the manifest has changed."""
    from toolpin.install.ensure import ensure

    installed = ensure(_workspace.require(), environment, mode, force=True)
    console.say(f"Installed `{installed.name}` in `{installed.prefix}`")
