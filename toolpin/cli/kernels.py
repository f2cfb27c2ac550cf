"""`build`, `bench` and `new`."""

import os
from pathlib import Path

import click

from toolpin import console
from toolpin.cli import _completions, _workspace
from toolpin.cli._options import (
    environment_option,
    example,
    force_option,
    json_option,
    lock_mode_options,
    on_option,
)
from toolpin.workspace.lock_mode import LockMode


@click.command(
    "build",
    short_help="Build kernels, source packages and first-use extensions.",
    epilog=example(
        "toolpin build",
        "toolpin build fused_adam --wheel dist",
        "toolpin build flash-attn --rebuild",
        "toolpin build deepspeed",
    ),
)
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=_completions.buildable)
@click.option(
    "--wheel",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write the wheels into DIR, and print their paths.",
)
@click.option("--rebuild", is_flag=True, help="Compile even what is up to date or in the cache.")
@force_option
@on_option
@lock_mode_options
def build_command(
    environment: str | None,
    mode: LockMode,
    names: tuple[str, ...],
    wheel: Path | None,
    rebuild: bool,
    force: bool,
) -> None:
    """Build kernels, source packages and first-use extensions. It needs no GPU.

    A NAME is a recipe, which becomes `toolpin_kernels.<name>`, a locked source package, an entry
    of `[tool.toolpin.first-use]`, or a package that compiles at first use, such as `deepspeed`.
    With no names, this builds toolpin's own recipes, those in the workspace's `recipes/` folder,
    and all first-use extensions.
    """
    from toolpin.commands.build import build

    workspace = _workspace.require()
    for path in build(workspace, environment, mode, names, wheel, rebuild=rebuild, force=force):
        click.echo(path)


@click.command(
    "bench",
    epilog=example(
        "toolpin bench --quick",
        "toolpin bench cpu_adam --case gpt2-124m/fp32 --json > old.json",
        "toolpin bench cpu_adam --compare old.json --html report.html",
    ),
)
@click.argument("recipes", nargs=-1, metavar="[RECIPE]...", shell_complete=_completions.recipes)
@click.option(
    "--case",
    "cases",
    multiple=True,
    metavar="NAME[/DTYPE]",
    help="Run only this case. Can be repeated.",
)
@click.option("--quick", is_flag=True, help="Take few samples, of the small cases.")
@json_option
@click.option(
    "--html",
    metavar="[FILE]",
    is_flag=False,
    flag_value="-",
    help="Write a self-contained page with charts, to FILE or to stdout.",
)
@click.option("--compare", metavar="OLD.json", help="Show what changed since that report.")
@click.option("--show", metavar="FILE.json", help="Read that report instead of measuring.")
@force_option
@lock_mode_options
def bench_command(
    environment: str | None,
    mode: LockMode,
    recipes: tuple[str, ...],
    cases: tuple[str, ...],
    quick: bool,
    as_json: bool,
    force: bool,
    **paths: str | None,
) -> int:
    """Build, check and time kernels.

    Each kernel is checked against a float64 reference, then timed beside its baselines and the
    limit that memory bandwidth sets. A wrong result exits with 1. Without a GPU, CUDA kernels
    are built but not run.
    """
    from toolpin.commands.bench import bench, show_report

    arguments = [f"--case={case}" for case in cases]
    switches = {"--quick": quick, "--json": as_json, "--force": force}
    arguments += (flag for flag, is_on in switches.items() if is_on)
    for flag, path in paths.items():
        if path is not None:
            arguments.append(f"--{flag}={path if path == '-' else os.path.abspath(path)}")
    if paths["show"] is not None:
        return show_report(arguments)
    return bench(_workspace.require(), environment, mode, recipes, arguments)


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
    help="Write a C interface that works with every torch (c, the default), or a pybind11 "
    "extension (torch).",
)
@click.option("--cpu", is_flag=True, help="Write no CUDA code, even in a CUDA workspace.")
@environment_option
def new_command(name: str, kind: str, cpu: bool, environment: str | None) -> None:
    """Write a recipe into the workspace's recipes/, with a reference and a benchmark."""
    from toolpin.build.recipes.known_recipes import KnownRecipes
    from toolpin.build.recipes.scaffold import scaffold
    from toolpin.documents.manifest import tool_table

    workspace = _workspace.require()
    manifest, chosen = workspace.manifest, workspace.environment_name(environment)
    request = tool_table.request(manifest, tool_table.require_owner(manifest, chosen))
    folder = scaffold(KnownRecipes(manifest.root), name, kind, cuda=not (cpu or request.cpu))
    console.say(f"Wrote `{folder}`")
    console.hint(f"`toolpin bench {name}{workspace.flag_for(chosen)}` builds, checks and times it")
