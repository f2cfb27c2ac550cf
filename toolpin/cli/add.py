"""`toolpin add`."""

import click

from toolpin.cli._changes import report
from toolpin.cli._options import environment_option, example, json_option


@click.command(
    "add",
    short_help="Add dependencies.",
    epilog=example(
        "toolpin add torchvision pytest",
        "toolpin add --pypi deepspeed ./my_extension",
    ),
)
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--pypi", is_flag=True, help="From PyPI, a URL or a local path.")
@click.option("--editable", is_flag=True, help="Install a local path in place.")
@json_option
@environment_option
def command(
    specs: tuple[str, ...], pypi: bool, editable: bool, as_json: bool, environment: str | None
) -> None:
    """Add dependencies and lock them. The toolchain stays as it is.

    They serve every environment, or with -e that one alone.
    """
    from toolpin.locking import commands

    report(commands.add(specs, environment, pypi, editable), as_json)
