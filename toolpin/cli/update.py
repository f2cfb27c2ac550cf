"""`toolpin update`."""

import click

from toolpin.cli import _workspace
from toolpin.cli._changes import dry_run_option, report
from toolpin.cli._options import environment_option, example, json_option


@click.command(
    "update",
    short_help="Move to newer versions.",
    epilog=example("toolpin update --dry-run", "toolpin update numpy"),
)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@dry_run_option
@json_option
@environment_option
def command(names: tuple[str, ...], dry_run: bool, as_json: bool, environment: str | None) -> None:
    """Move packages to the newest versions that fit, and print what changed.

    With no names, the toolchain is chosen again too, for the same request and target.
    """
    from toolpin.locking import commands

    report(commands.update(_workspace.require(), names, environment, dry_run), as_json, dry_run)
