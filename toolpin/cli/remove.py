"""`toolpin remove`."""

import click

from toolpin.cli import _workspace
from toolpin.cli._changes import report
from toolpin.cli._options import environment_option, example, json_option


@click.command("remove", short_help="Remove dependencies.", epilog=example("toolpin remove pytest"))
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--pypi", is_flag=True, help="Remove them only from the PyPI dependencies.")
@json_option
@environment_option
def command(names: tuple[str, ...], pypi: bool, as_json: bool, environment: str | None) -> None:
    """Take dependencies out of the manifest and the lock."""
    from toolpin.locking import commands

    report(commands.remove(_workspace.require(), names, environment, pypi), as_json)
