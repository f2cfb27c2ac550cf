"""`toolpin verify`."""

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example, json_option, print_json
from toolpin.errors import ToolpinError


@click.command(
    "verify",
    short_help="Compare the environment with the lock.",
    epilog=example("toolpin verify", "toolpin verify --repair"),
)
@click.option(
    "--repair", is_flag=True, help="Fix the environment and its caches, and delete extra files."
)
@environment_option
@click.option("--offline", is_flag=True, help="Repair without network. [env: TOOLPIN_OFFLINE]")
@json_option
def command(repair: bool, environment: str | None, offline: bool, as_json: bool) -> None:
    """Find edited, missing and extra files and packages, and exit 1 if there are any.

    Without --repair, nothing is changed and no network is used.
    """
    from toolpin.verify import commands
    from toolpin.verify.model import count

    workspace = _workspace.require()
    if repair:
        report = commands.repair(workspace, environment, offline=offline)
    else:
        report = commands.verify(workspace, environment)
    if as_json:
        print_json(report.to_json())
    else:
        for line in report.lines():
            click.echo(console.wrap(line, rest="    "))
    name = report.environment
    if report.problems:
        again = "toolpin verify --repair" + ("" if name == "default" else f" -e {name}")
        raise ToolpinError(
            f"`{name}` {'still ' * repair}differs from the lock: "
            + count(len(report.problems), "problem"),
            hint=f"delete `{report.prefix}` and run `{again}` again"
            if repair
            else f"`{again}` restores it, and deletes whatever is extra",
        )
    checked = f"{count(report.packages, 'package')}, {count(report.files, 'file')}"
    console.say(f"`{name}` matches the lock: {checked}")
