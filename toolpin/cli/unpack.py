"""`toolpin unpack`."""

from pathlib import Path

import click

from toolpin import console
from toolpin.cli._options import example


@click.command(
    "unpack",
    short_help="Make a workspace from an archive of `pack`.",
    epilog=example("toolpin unpack env.tar project && cd project && toolpin run python"),
)
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(file: Path, folder: Path) -> None:
    """Make an installed workspace in DIR, new or empty, from what `toolpin pack` wrote.

    This needs no network and no pixi. Every package is checked against the lock first. The
    workspace keeps pixi and its package cache in `DIR/.pixi`.
    """
    from toolpin.pack.unpacking import unpack

    index = unpack(file, folder)
    console.say(f"Unpacked {index.summary()} into `{folder}`")
    if "default" not in index.environments:
        console.note(f"`default` was not packed, so give commands `-e {min(index.environments)}`")
