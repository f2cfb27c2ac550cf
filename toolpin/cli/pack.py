"""`toolpin pack`."""

from pathlib import Path

import click

from toolpin import console
from toolpin.cli._options import example, selection_options
from toolpin.workspace.lock_mode import Selection


@click.command(
    "pack",
    short_help="Write one archive for a machine with no network.",
    epilog=example("toolpin build && toolpin pack env.tar --include train.py"),
)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--all", "everything", is_flag=True, help="Pack every environment with a toolchain.")
@click.option(
    "--include",
    metavar="PATH",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Also carry this file or folder of the workspace.",
)
@selection_options
def command(selection: Selection, file: Path, everything: bool, include: tuple[Path, ...]) -> None:
    """Write FILE, from which `toolpin unpack` makes this workspace with no network.

    It holds pixi, the locked conda and PyPI packages, the kernels that are built, the manifest
    and lock, activation scripts, `recipes/` and local packages.
    """
    from toolpin.pack.packing import pack

    if everything and selection.environment:
        raise click.UsageError("`--all` and `--environment` cannot be combined")
    if str(file) == "-":
        raise click.UsageError("an archive cannot go to standard output; name a file")
    index = pack(file, selection, include, everything=everything)
    console.say(f"Packed {index.summary()} into `{file}`, {console.size(file.stat().st_size)}")
