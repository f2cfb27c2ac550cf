"""`toolpin new`."""

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example


@click.command(
    "new",
    short_help="Start a kernel of your own.",
    epilog=example("toolpin new my_kernel && toolpin bench my_kernel"),
)
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["c", "torch"]),
    default="c",
    help="Write a C interface that works with every torch (c, the default), or a pybind11 "
    "extension (torch).",
)
@click.option("--cpu", is_flag=True, help="Write no CUDA code, even in a CUDA workspace.")
@environment_option
def command(name: str, kind: str, cpu: bool, environment: str | None) -> None:
    """Write a recipe into the workspace's recipes/, with a reference and a benchmark."""
    from toolpin.kernels.catalog import Catalog
    from toolpin.kernels.scaffold import scaffold
    from toolpin.manifest import tool_table

    workspace = _workspace.require()
    manifest, chosen = workspace.manifest, workspace.environment_name(environment)
    request = tool_table.request(manifest, tool_table.require_owner(manifest, chosen))
    folder = scaffold(Catalog(manifest.root), name, kind, cuda=not (cpu or request.cpu))
    console.say(f"Wrote `{folder}`")
    console.hint(f"`toolpin bench {name}` builds, checks and times it")
