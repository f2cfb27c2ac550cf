"""`toolpin export`."""

import click

from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example


@click.command(
    "export",
    short_help="Print the lock for conda-lock or micromamba.",
    epilog=example(
        "toolpin export conda-lock > conda-lock.yml",
        "toolpin export explicit -e cpu --platform linux-64 > cpu.txt",
    ),
)
@click.argument("kind", metavar="FORMAT", type=click.Choice(["conda-lock", "explicit"]))
@click.option("--platform", metavar="NAME", multiple=True, help="Export this platform alone.")
@click.option(
    "--frozen",
    is_flag=True,
    help="Use the lock as it is, even if out of date. [env: TOOLPIN_FROZEN]",
)
@environment_option
def command(kind: str, platform: tuple[str, ...], frozen: bool, environment: str | None) -> None:
    """Print one environment's locked packages. FORMAT is conda-lock or explicit.

    What the format cannot carry is named on stderr. Nothing is solved, installed or changed.
    """
    from toolpin import variables
    from toolpin.formats.lockfiles.export import export

    frozen = frozen or bool(variables.turning_on("frozen"))
    click.echo(export(_workspace.require(), kind, environment, platform, frozen), nl=False)
