"""`toolpin bench`."""

import os

import click

from toolpin.cli import _completions, _workspace
from toolpin.cli._options import example, json_option, lock_mode_options
from toolpin.workspace.lock_mode import LockMode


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
@lock_mode_options
def command(
    environment: str | None,
    mode: LockMode,
    recipes: tuple[str, ...],
    cases: tuple[str, ...],
    quick: bool,
    as_json: bool,
    **paths: str | None,
) -> int:
    """Build, check and time kernels.

    Each kernel is checked against a float64 reference, then timed beside its baselines and the
    limit that memory bandwidth sets. A wrong result exits with 1. Without a GPU, CUDA kernels
    are built but not run.
    """
    from toolpin.kernels.bench import run_benchmark, show_report
    from toolpin.kernels.build import build, environment_for

    arguments = [f"--case={case}" for case in cases]
    if quick:
        arguments.append("--quick")
    if as_json:
        arguments.append("--json")
    for flag, path in paths.items():
        if path is not None:
            arguments.append(f"--{flag}={path if path == '-' else os.path.abspath(path)}")
    if paths["show"] is not None:
        return show_report(arguments)
    active = environment_for(_workspace.require(), environment, mode, recipes)
    built = build(active, recipes)
    return run_benchmark(active, [*(recipes or built.recipes), *arguments])
