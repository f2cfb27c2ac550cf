"""`toolpin info`."""

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example, json_option, print_json


@click.command(
    "info",
    short_help="Show the toolchain and why it was chosen.",
    epilog=example("toolpin info", "toolpin info -e cpu --json"),
)
@json_option
@environment_option
def command(environment: str | None, as_json: bool) -> None:
    """Show the locked toolchain, and why each part was chosen. Installs nothing."""
    from toolpin.install.status import status

    found = status(_workspace.require(), environment)
    chosen = found.description
    if as_json:
        print_json(found.to_json())
        return
    state = "installed" if found.installed else "not installed"
    for label, value in (
        ("Manifest", found.manifest),
        ("Environment", f"{chosen.locked.environment} ({state})"),
        ("Prefix", found.prefix),
    ):
        click.echo(console.wrap(console.printable(f"{label}: {value}"), rest="  "))
    click.echo(chosen.target_lines())
    click.echo(chosen.table(reasons=True))
    if not found.lock_is_current:
        console.warn("`pixi.lock` is out of date; the next `toolpin install` updates it")
    if found.mismatch:
        console.warn(f"{found.mismatch.message}; {found.mismatch.hint}")
    for finding in chosen.findings:
        report = console.note if finding.severity == "note" else console.warn
        report(f"{finding.evidence}; {finding.fix}")
