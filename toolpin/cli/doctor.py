"""`toolpin doctor`."""

import signal

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example, json_option, print_json


@click.command(
    "doctor",
    short_help="Find out why extensions do not build or load.",
    epilog=example("toolpin doctor", "toolpin doctor --python .venv --quick --json"),
)
@click.option(
    "--python", metavar="EXE", help="Examine this Python, or the environment in this folder."
)
@click.option("--quick", is_flag=True, help="Do not build the test extension.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 86_400),
    default=60,
    help="Give up if `import torch` takes longer. Default: 60.",
)
@json_option
@environment_option
def command(
    python: str | None, quick: bool, timeout: int, as_json: bool, environment: str | None
) -> int:
    """Examine the workspace's environment, or else the active Python. Changes nothing.

    It observes what torch's extension builder would use, judges that, and then builds and loads a
    small extension. It exits with 1 if it finds an error.
    """
    from toolpin.diagnose.doctor import examine, subject

    # The probes are in sessions of their own, so only toolpin can end them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    workspace = None
    if python is None:
        workspace = _workspace.nearest() if environment is None else _workspace.require()
    report = examine(subject.choose(python, workspace, environment), quick=quick, seconds=timeout)
    if as_json:
        print_json(report.to_json())
    else:
        console.show(report.render())
        if all(finding.severity == "note" for finding in report.findings):
            console.show("\nNo problem found.")
    return int(report.failed)
