"""`toolpin shell-hook`."""

import os

import click

from toolpin.cli._options import example, json_option, print_json, selection_options, shell_option
from toolpin.workspace.lock_mode import Selection


@click.command(
    "shell-hook",
    short_help="Print the code that activates the environment.",
    epilog=example('eval "$(toolpin shell-hook)"', "toolpin shell-hook --shell fish | source"),
)
@shell_option
@json_option
@selection_options
def command(selection: Selection, shell: str | None, as_json: bool) -> None:
    """Print the shell code that activates the environment in the current shell."""
    from toolpin.activation import shells
    from toolpin.install.ensure import prepare

    changed, removed = shells.changes(prepare(selection).variables, os.environ)
    if as_json:
        print_json({"environment_variables": changed, "unset": removed})
    else:
        click.echo(os.fsencode(shells.hook(shells.detect(shell), changed, removed)), nl=False)
