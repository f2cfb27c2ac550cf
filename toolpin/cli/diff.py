"""`toolpin diff`."""

from dataclasses import asdict
from pathlib import Path

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example, json_option, print_json


@click.command(
    "diff",
    short_help="Compare two locks, toolchain first.",
    epilog=example(
        "toolpin diff HEAD~1",
        "toolpin diff main:train/pixi.lock ../other",
        "toolpin diff pixi.lock conda-lock.yml -e cpu --exit-code",
    ),
)
@click.argument("first", metavar="[A]", default="HEAD")
@click.argument("second", metavar="[B]", required=False)
@click.option("--platform", metavar="NAME", help="Compare this platform alone.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if the two differ.")
@json_option
@environment_option
def command(
    first: str,
    second: str | None,
    platform: str | None,
    exit_code: bool,
    as_json: bool,
    environment: str | None,
) -> int:
    """Show what changes from the lock A to the lock B.

    Each is a pixi.lock, a conda-lock.yml, an @EXPLICIT file, a folder with a lock, a git revision,
    or REVISION:PATH. A defaults to HEAD, and B to this workspace's lock.
    """
    from toolpin.formats.lockfiles.diff import compare
    from toolpin.lockfile.changes import render

    workspace, here = _workspace.nearest(), Path()
    changes = compare(
        workspace.root if workspace else here, here, first, second, environment, platform
    )
    if as_json:
        print_json({"changes": [asdict(change) for change in changes]})
    elif changes:
        click.echo(render(changes))
    else:
        console.say("Both contain the same packages")
    return int(exit_code and bool(changes))
