"""`toolpin shell-hook`."""

import os

import click

from toolpin.cli import _workspace
from toolpin.cli._options import (
    example,
    json_option,
    lock_mode_options,
    print_json,
    shell_name,
    shell_option,
)
from toolpin.workspace.lock_mode import LockMode


@click.command(
    "shell-hook",
    short_help="Print the code that activates the environment.",
    epilog=example('eval "$(toolpin shell-hook)"', "toolpin shell-hook --shell fish | source"),
)
@shell_option
@json_option
@lock_mode_options
def command(environment: str | None, mode: LockMode, shell: str | None, as_json: bool) -> None:
    """Print the shell code that activates the environment in the current shell."""
    from toolpin.activation import shells
    from toolpin.install.ensure import ensure

    active = ensure(_workspace.require(), environment, mode)
    changed, removed = shells.changes(active.variables, os.environ)
    if as_json:
        print_json({"environment_variables": changed, "unset": removed})
    else:
        click.echo(os.fsencode(shells.hook(shell_name(shell), changed, removed)), nl=False)
