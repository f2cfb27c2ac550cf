"""Printing what a command did to the lock."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from toolpin import console
from toolpin.cli._options import print_json

if TYPE_CHECKING:
    from toolpin.lockfile.changes import Change

dry_run_option = click.option(
    "-n", "--dry-run", is_flag=True, help="Show the changes, but write no file."
)


def report(changes: "list[Change]", as_json: bool, dry_run: bool = False) -> None:
    from toolpin.lockfile.changes import render

    if as_json:
        print_json({"changes": [asdict(change) for change in changes]})
    elif changes:
        click.echo(render(changes))
    if dry_run:
        console.say("Nothing was written" if changes else "No package would change")
    else:
        console.say("Updated pixi.lock" if changes else "No package changed")
