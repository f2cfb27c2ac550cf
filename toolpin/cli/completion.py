"""`toolpin completion`."""

import click

from toolpin.cli._options import SHELLS, example, shell_name, shell_option


@click.command(
    "completion",
    short_help="Print the script that completes commands.",
    epilog=example(
        'eval "$(toolpin completion bash)"    # in ~/.bashrc',
        'eval "$(toolpin completion zsh)"     # in ~/.zshrc, after compinit',
        "toolpin completion fish | source     # in config.fish",
    ),
)
@click.argument("named", metavar="[SHELL]", required=False, type=click.Choice(SHELLS))
@shell_option
@click.pass_context
def command(context: click.Context, named: str | None, shell: str | None) -> None:
    """Print the script that completes commands, flags, environments, recipes and GPU names."""
    from click.shell_completion import get_completion_class

    if script := get_completion_class(shell_name(named or shell)):
        click.echo(script(context.find_root().command, {}, "toolpin", "_TOOLPIN_COMPLETE").source())
