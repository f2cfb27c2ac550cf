"""`toolpin install`."""

import click

from toolpin import console
from toolpin.cli._options import example, selection_options
from toolpin.workspace.lock_mode import Selection


@click.command(
    "install", short_help="Install the environment.", epilog=example("toolpin install --locked")
)
@selection_options
def command(selection: Selection) -> None:
    """Install the locked environment, locking first if the manifest has changed."""
    from toolpin.install.ensure import prepare

    environment = prepare(selection, force=True)
    console.say(f"Installed `{environment.name}` in `{environment.prefix}`")
