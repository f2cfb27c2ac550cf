"""`toolpin add`."""

import click

from toolpin.cli import _workspace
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
@click.option(
    "--pypi", is_flag=True, help="Take them from PyPI, a URL or a local path, not from conda."
)
@click.option(
    "--editable", is_flag=True, help="Install a local path in place, so that edits take effect."
)
@json_option
@environment_option
def command(
    specs: tuple[str, ...], pypi: bool, editable: bool, as_json: bool, environment: str | None
) -> None:
    """Add dependencies and lock them. The toolchain stays as it is.

    They are added to every environment, or with -e to that one alone.
    """
    from toolpin.locking import commands

    workspace, here = _workspace.require(), _workspace.here()
    report(commands.add(workspace, specs, environment, here, pypi=pypi, editable=editable), as_json)
