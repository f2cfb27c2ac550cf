"""`toolpin new`."""

import click

from toolpin import console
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
    help="c (the default): a C interface, for every torch. torch: a pybind11 extension.",
)
@click.option("--cpu", is_flag=True, help="Write no CUDA code, even in a CUDA workspace.")
@environment_option
def command(name: str, kind: str, cpu: bool, environment: str | None) -> None:
    """Write a recipe into the workspace's recipes/, with a reference and a benchmark."""
    from toolpin.kernels.catalog import Catalog
    from toolpin.kernels.scaffold import scaffold
    from toolpin.manifest import tool_table
    from toolpin.manifest.model import Manifest
    from toolpin.workspace import discovery

    manifest = Manifest.read(discovery.find_manifest())
    chosen = discovery.environment_name(manifest.path, environment)
    request = tool_table.request(manifest, tool_table.require_owner(manifest, chosen))
    folder = scaffold(Catalog(manifest.root), name, kind, cuda=not (cpu or request.cpu))
    console.say(f"Wrote `{folder}`")
    console.hint(f"`toolpin bench {name}` builds, checks and times it")
