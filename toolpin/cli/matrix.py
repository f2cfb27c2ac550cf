"""`toolpin matrix`."""

from typing import Any

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import example, json_option, print_json, request_options


@click.command(
    "matrix",
    short_help="List the toolchains that can be locked.",
    epilog=example("toolpin matrix --gpu v100 --driver 535", "toolpin matrix --cpu"),
)
@request_options
@json_option
def command(channel: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """List the toolchains that can be locked for a target, best first. Writes nothing."""
    from toolpin.formats.init import channel_name
    from toolpin.locking.matrix import lockable
    from toolpin.toolchain.arch import arch_list
    from toolpin.toolchain.request import parse_request
    from toolpin.workspace.model import Workspace

    here = _workspace.here()
    workspace = _workspace.nearest() or Workspace.at(here)
    channels = [channel_name(one, here) for one in channel]
    request, found = lockable(workspace, parse_request(flags), channels)
    if as_json:
        rows = [{"platform": platform, **toolchain.to_json()} for platform, toolchain in found]
        print_json({"request": request.to_table(), "toolchains": rows})
        return
    if not request.cpu:
        console.say(f"For architectures {arch_list(request.archs)}; `--cpu` lists the CPU builds")
    table: list[tuple[str, ...]] = [("torch", "built for", "nvcc", "g++", "Python", "platform")]
    for platform, one in found:
        kind = f"CUDA {one.torch_cuda}" if one.torch_cuda else "CPU"
        parts = (one.torch, kind, one.nvcc, one.gcc, one.python, platform)
        table.append(tuple(part or "-" for part in parts))
    for row in table:
        click.echo("".join(f"{cell:<11}" for cell in row).rstrip())
