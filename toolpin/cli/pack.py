"""`toolpin pack`."""

from pathlib import Path

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import example, lock_mode_options
from toolpin.workspace.lock_mode import LockMode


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
    help="Also pack this file or folder of the workspace.",
)
@lock_mode_options
def command(
    environment: str | None, mode: LockMode, file: Path, everything: bool, include: tuple[Path, ...]
) -> None:
    """Write FILE, from which `toolpin unpack` makes this workspace with no network.

    It contains pixi, the locked conda and PyPI packages, the kernels that are built, the manifest
    and lock, activation scripts, `recipes/` and local packages.
    """
    from toolpin.pack.packing import pack

    if everything and environment:
        raise click.UsageError("`--all` and `--environment` cannot be combined")
    if str(file) == "-":
        raise click.UsageError("an archive cannot go to standard output; name a file")
    index = pack(_workspace.require(), environment, mode, file, include, everything=everything)
    console.say(f"Packed {index.summary()} into `{file}`, {console.size(file.stat().st_size)}")
