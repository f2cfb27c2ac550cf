"""`toolpin lock`."""

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._changes import dry_run_option, report
from toolpin.cli._options import environment_option, example, json_option, print_json


@click.command(
    "lock",
    short_help="Bring the lock up to date, or check it.",
    epilog=example("toolpin lock --check"),
)
@click.option(
    "--check", is_flag=True, help="Write nothing; fail if the lock is out of date or breaks a rule."
)
@dry_run_option
@json_option
@environment_option
def command(check: bool, dry_run: bool, as_json: bool, environment: str | None) -> None:
    """Lock what the manifest says, changing as little as possible.

    One lock contains every environment, so all of them are covered.
    """
    from toolpin.locking import commands

    workspace = _workspace.require()
    if not check:
        report(commands.lock(workspace, environment, dry_run), as_json, dry_run)
        return
    commands.check(workspace, environment)
    if as_json:
        print_json({"changes": []})
    console.say("The lock satisfies the manifest and the rules")
