"""`toolpin ci`."""

import click

from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example

_EXAMPLE = example(
    "mkdir -p .github/workflows", "toolpin ci github > .github/workflows/toolpin.yml"
)


@click.group("ci", short_help="Print a workflow that builds the kernels.", epilog=_EXAMPLE)
def command() -> None:
    """Print a CI workflow for this workspace."""


@command.command("github", epilog=_EXAMPLE)
@click.option(
    "--toolpin",
    "spec",
    metavar="SPEC",
    help="Make the workflow install toolpin from SPEC: a git URL, a wheel's URL, or a path "
    "in the repository. Default: where this toolpin came from.",
)
@click.option(
    "--platform", metavar="NAME", help="Use the lock of this platform. Default: this machine's."
)
@environment_option
def github(spec: str | None, platform: str | None, environment: str | None) -> None:
    """Print a GitHub Actions workflow.

    It restores the cache, installs the lock, runs `doctor`, builds and uploads the wheel, and
    saves the cache. It needs no GPU.
    """
    from toolpin.ci.cache_key import select
    from toolpin.ci.github import github_workflow

    locked = select(workspace := _workspace.require(), environment, platform)
    click.echo(github_workflow(workspace.manifest, locked, spec).encode(), nl=False)
