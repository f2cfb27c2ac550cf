"""`toolpin build`."""

from pathlib import Path

import click

from toolpin import console
from toolpin.cli import _completions, _workspace
from toolpin.cli._options import example, lock_mode_options
from toolpin.workspace.lock_mode import LockMode


@click.command("build", epilog=example("toolpin build", "toolpin build fused_adam --wheel dist"))
@click.argument("recipes", nargs=-1, metavar="[RECIPE]...", shell_complete=_completions.recipes)
@click.option(
    "--wheel",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write a wheel that needs only torch, and print its path.",
)
@click.option("--rebuild", is_flag=True, help="Compile even what is up to date or in the cache.")
@lock_mode_options
def command(
    environment: str | None,
    mode: LockMode,
    recipes: tuple[str, ...],
    wheel: Path | None,
    rebuild: bool,
) -> None:
    """Build kernels into the environment.

    Each recipe becomes `toolpin_kernels.<name>`. With no names, this builds toolpin's own
    recipes and those in the workspace's `recipes/` folder. It needs no GPU.
    """
    from toolpin.kernels.build import build, environment_for
    from toolpin.kernels.wheel import write_wheel

    result = build(
        environment_for(_workspace.require(), environment, mode, recipes), recipes, rebuild=rebuild
    )
    for name in result.recipes:
        state = "From the cache:" if name in result.restored else "Up to date:"
        state = "Built" if name in result.compiled else state
        console.say(f"{state} toolpin_kernels.{name}")
    if wheel:
        click.echo(write_wheel(result.contents, wheel, result.bound_to))
