"""`install`, `shell`, `run`, `shell-hook`, `jupyter` and `completion`."""

import os
import sys

import click

from toolpin import console, run_cache
from toolpin.cli import _completions, _workspace
from toolpin.cli._options import (
    SHELLS,
    example,
    json_option,
    lock_mode_options,
    on_option,
    print_json,
    shell_name,
    shell_option,
)
from toolpin.errors import ToolpinError
from toolpin.workspace.lock_mode import LockMode


@click.command(
    "install", short_help="Install the environment.", epilog=example("toolpin install --locked")
)
@click.option(
    "--skip-local",
    is_flag=True,
    help="Leave out the packages in local folders, as for the first layer of an image.",
)
@on_option
@lock_mode_options
def install_command(environment: str | None, mode: LockMode, skip_local: bool) -> None:
    """Install the locked environment, locking first if the manifest has changed."""
    from toolpin.commands.ensure import ensure

    installed = ensure(_workspace.require(), environment, mode, force=True, skip_local=skip_local)
    console.say(f"Installed `{installed.name}` in `{installed.prefix}`")


@click.command(
    "shell",
    short_help="Start a shell inside the environment.",
    epilog=example("toolpin shell", "toolpin shell -e cpu --shell fish"),
)
@shell_option
@lock_mode_options
def shell_command(environment: str | None, mode: LockMode, shell: str | None) -> None:
    """Start your shell inside the environment, installing it first if needed."""
    from toolpin.commands.ensure import ensure
    from toolpin.workspace.activation import shells

    active = ensure(_workspace.require(), environment, mode)
    if shells.is_inside(active):
        raise ToolpinError(
            f"this shell is already inside `{active.name}`",
            hint="type `exit` first if you want a fresh one",
        )
    console.say(f"Entering `{active.name}`; type `exit` to leave")
    shells.enter(active, shell_name(shell))


@click.command(
    "run",
    short_help="Run a command or task inside the environment.",
    context_settings={"allow_interspersed_args": False},
    epilog=example("toolpin run python train.py", "toolpin run -e cpu pytest -x"),
)
@click.argument(
    "words",
    metavar="CMD...",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    shell_complete=_completions.command_words,
)
@lock_mode_options
def run_command(environment: str | None, mode: LockMode, words: tuple[str, ...]) -> None:
    """Run a program or a pixi task inside the environment, and exit with its code."""
    from toolpin.commands.ensure import ensure
    from toolpin.workspace.activation import launch, run_cache_writer

    active = ensure(_workspace.require(), environment, mode, as_job=run_cache.is_job([*words]))
    if not console.is_verbose():
        run_cache_writer.remember(active, _workspace.here(), sys.argv[2 : -len(words)])
    launch.run(active, words)


@click.command(
    "shell-hook",
    short_help="Print the code that activates the environment.",
    epilog=example('eval "$(toolpin shell-hook)"', "toolpin shell-hook --shell fish | source"),
)
@shell_option
@json_option
@click.option(
    "--for-image",
    is_flag=True,
    help="Print sh code to store in a container image. It serves any user on any machine.",
)
@lock_mode_options
def shell_hook_command(
    environment: str | None, mode: LockMode, shell: str | None, as_json: bool, for_image: bool
) -> None:
    """Print the shell code that activates the environment in the current shell."""
    from toolpin.commands.ensure import ensure
    from toolpin.workspace.activation import shells

    if for_image and (as_json or shell == "fish"):
        raise click.UsageError("`--for-image` prints only code for sh, bash and zsh")
    active = ensure(_workspace.require(), environment, mode)
    changed, removed = shells.changes(active.for_users, os.environ)
    if as_json:
        print_json({"environment_variables": changed, "unset": removed})
    elif for_image:
        click.echo(os.fsencode(shells.for_image(active, changed, removed)), nl=False)
    else:
        click.echo(os.fsencode(shells.hook(shell_name(shell), changed, removed)), nl=False)


@click.command(
    "jupyter",
    short_help="Register the environment as a Jupyter kernel.",
    epilog=example("toolpin jupyter", "toolpin jupyter -e cpu --remove"),
)
@click.option("--remove", is_flag=True, help="Take the kernel away again.")
@lock_mode_options
def jupyter_command(environment: str | None, mode: LockMode, remove: bool) -> None:
    """Register a Jupyter kernel that starts with the whole activation, and follows the lock.

    It adds ipykernel if the environment lacks it. Jupyter itself can be anywhere else.
    """
    from toolpin.commands import jupyter

    workspace = _workspace.require()
    if remove:
        was_there = jupyter.unregister(workspace, workspace.environment_name(environment))
        console.say("Removed the kernel" if was_there else "There is no such kernel")
        return
    title, folder = jupyter.register(workspace, environment, mode)
    console.say(f"Registered the kernel `{title}` in `{folder}`")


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
def completion_command(context: click.Context, named: str | None, shell: str | None) -> None:
    """Print the script that completes commands, flags, environments, recipes and GPU names."""
    from click.shell_completion import get_completion_class

    if script := get_completion_class(shell_name(named or shell)):
        click.echo(script(context.find_root().command, {}, "toolpin", "_TOOLPIN_COMPLETE").source())
