"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from toolpin.cli import _completions
from toolpin.workspace.lock_mode import SHELLS, Selection

Command = Callable[..., int | None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
environment_option = click.option(
    "-e",
    "--environment",
    metavar="ENV",
    help="The environment to use.",
    shell_complete=_completions.environments,
)
shell_option = click.option(
    "-s", "--shell", type=click.Choice(SHELLS), help="Default: your $SHELL."
)

_REQUEST = (
    click.option("--torch", metavar="VERSION", help='2.5, 2.5.1+cu121 or ">=2.4,<2.6".'),
    click.option("--cuda", metavar="VERSION", help="12, 12.6 or cu126."),
    click.option("--python", metavar="VERSION", help="3.12, or a range."),
    click.option("--gcc", metavar="VERSION", help="13, or a range."),
    click.option(
        "--gpu",
        metavar="NAME",
        multiple=True,
        help='A target GPU: h100, "RTX 4090".',
        shell_complete=_completions.gpus,
    ),
    click.option("--arch", metavar="LIST", multiple=True, help='sm_90, or "8.0;9.0+PTX".'),
    click.option("--driver", metavar="VERSION", help="The target's NVIDIA driver."),
    click.option("--glibc", metavar="VERSION", help="The target's glibc. Default: 2.28."),
    click.option("--platform", metavar="NAME", multiple=True, help="linux-64 or linux-aarch64."),
    click.option("--cpu", is_flag=True, help="A CPU torch, and no nvcc."),
    click.option("-c", "--channel", metavar="NAME", multiple=True, help="Default: conda-forge."),
)


def request_options(function: Command) -> Command:
    """Add the flags that constrain a toolchain and describe its target."""
    for option in reversed(_REQUEST):
        function = option(function)
    return function


def print_json(data: object) -> None:
    import json

    click.echo(json.dumps(data, indent=2))


def selection_options(function: Command) -> Command:
    """Add `-e`, `--locked`, `--frozen` and `--offline`; the command gets them as `selection`."""

    @environment_option
    @click.option(
        "--locked", is_flag=True, help="Fail if the lock is out of date. [env: TOOLPIN_LOCKED]"
    )
    @click.option(
        "--frozen",
        is_flag=True,
        help="Use the lock as it is, even if out of date. [env: TOOLPIN_FROZEN]",
    )
    @click.option("--offline", is_flag=True, help="Use no network. [env: TOOLPIN_OFFLINE]")
    @functools.wraps(function)
    def command(
        environment: str | None, locked: bool, frozen: bool, offline: bool, **others: Any
    ) -> int | None:
        return function(selection=Selection(environment, locked, frozen, offline), **others)

    return command


def example(*lines: str) -> str:
    """The end of a command's help."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)
