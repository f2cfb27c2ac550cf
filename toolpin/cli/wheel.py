"""`wheel`."""

import os
from pathlib import Path
from typing import Any

import click

from toolpin import console, variables
from toolpin.cli import _workspace
from toolpin.cli._options import (
    compiler_options_but_cuda,
    example,
    offline_option,
    on_option,
    request_of,
)
from toolpin.errors import UsageError


@click.command(
    "wheel",
    short_help="Print the path of a wheel that fits your torch.",
    epilog=example(
        'pip install "$(toolpin wheel flash-attn)"',
        "toolpin wheel --python .venv --gpu h100 ./my_extension",
        "toolpin wheel . --torch 2.11 --torch 2.12 --python '>=3.11' --out wheels",
    ),
)
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option(
    "--python",
    "pythons",
    metavar="PATH|X.Y",
    multiple=True,
    help="Use the torch of this Python, or of this folder's. Default: the active one. "
    "With --out: build for this version or range. Can be repeated.",
)
@click.option("--from-source", is_flag=True, help="Compile them, though a wheel fits.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Build wheels for others, and make DIR a package index of them.",
)
@click.option(
    "--torch",
    "torches",
    metavar="VERSION",
    multiple=True,
    help="With --out: build for this torch, or each series in a range. Can be repeated.",
)
@click.option("--cpu", is_flag=True, help="With --out: build for torch without CUDA.")
@click.option(
    "--cuda",
    "cudas",
    metavar="VERSION",
    multiple=True,
    help="Require this CUDA: 12, 12.6 or cu126. With --out, it can be repeated, and be cpu.",
)
@compiler_options_but_cuda
@on_option
@offline_option
def wheel_command(
    specs: tuple[str, ...],
    pythons: tuple[str, ...],
    from_source: bool,
    out: Path | None,
    torches: tuple[str, ...],
    cudas: tuple[str, ...],
    offline: bool,
    **flags: Any,
) -> None:
    """Find or else build a proved wheel of each SPEC, and print its path.

    SPEC is a name with any versions, a folder or a git URL. Your environment is only read.

    With --out, this builds a wheel for each valid combination of torch, CUDA and Python, and
    prints the commands that install them.
    """
    from toolpin.commands.init.flags import channel_name
    from toolpin.commands.wheel.single import wheels

    variables.refuse_debug("wheel")
    here = _workspace.here()
    channels = [channel_name(one, here) for one in flags.pop("channel")]
    if out or torches:
        if not out or not torches or offline:
            raise UsageError(
                "`--out` and `--torch` go together, and need the network",
                hint="write it like `toolpin wheel NAME --torch 2.11 --out wheels`",
            )
        _for_others(specs, here / out, torches, cudas, pythons, channels, flags)
        return
    if flags.pop("cpu") or cudas[1:]:
        raise UsageError(
            "`--cpu` and a second `--cuda` are for `--out`", hint="add `--torch` and `--out`"
        )
    flags["cuda"] = next(iter(cudas), None)
    if len(pythons) > 1:
        raise UsageError("`--python` names one environment", hint="run the command for each")
    for path in wheels(
        specs,
        _workspace.python(next(iter(pythons), None)),
        request_of(flags, here),
        channels,
        here,
        _workspace.nearest(),
        from_source=from_source,
        offline=offline,
    ):
        click.echo(path)


def _for_others(
    specs: tuple[str, ...],
    out: Path,
    torches: tuple[str, ...],
    cudas: tuple[str, ...],
    pythons: tuple[str, ...],
    channels: list[str],
    flags: dict[str, Any],
) -> None:
    from toolpin.commands.wheel import combinations
    from toolpin.commands.wheel.matrix import Matrix
    from toolpin.commands.wheel.package_index import usage
    from toolpin.documents.manifest import local_gpus
    from toolpin.workspace.model import Workspace

    os.environ.pop(local_gpus.VARIABLE, None)  # These wheels are not for this machine.
    here, out = _workspace.here(), Path(os.path.abspath(out))
    target, around = request_of(flags, here), _workspace.nearest() or Workspace.at(here)
    plan = combinations.plan(torches, cudas, pythons, target)
    names_gpus = bool(target.gpu or target.arch)
    result = Matrix(specs, out, channels, here, around, names_gpus=names_gpus).run(plan)
    for what, why in result.left_out.items():
        console.note(f"left out {what}: {why}")
    if result.served:
        console.say(f"To install from `{out}`, or from its URL on a web server:")
        click.echo("\n".join(usage.lines(out, result.served)))
    if error := result.error():
        raise error
