"""`doctor` and `explain`."""

import io
import os
import signal
from pathlib import Path

import click

from toolpin import console
from toolpin.cli import _workspace
from toolpin.cli._options import environment_option, example, json_option, print_json
from toolpin.errors import ToolpinError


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
def doctor_command(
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


@click.command(
    "explain",
    short_help="Name the root cause in a failed build's log.",
    epilog=example("toolpin explain build.log", "pip install -v . 2>&1 | toolpin explain"),
)
@click.argument("log", metavar="[LOG]", default="-", type=click.Path(path_type=Path))
@json_option
def explain_command(log: Path, as_json: bool) -> int:
    """Name the root cause in a log, or in what `ds_report` or `collect_env` printed.

    It reads LOG or stdin, and needs no network or workspace. It exits 1 if the toolchain is at
    fault, and 0 if nothing shows that it is.
    """
    from toolpin.diagnose.explain import explain

    try:
        with _open(log) as file:
            if not file.peek(1):
                console.warn("the log is empty; builds write their errors to stderr, so add `2>&1`")
            report = explain(file)
    except OSError as error:
        message = f"cannot read `{log}`: {error.strerror}"
        raise ToolpinError(message, hint="give the path of a log, or pipe one in") from error
    if as_json:
        print_json(report.to_json())
    else:
        healthy = "The toolchain is not at fault, as far as this log shows"
        console.show("\n\n".join(filter(None, ["" if report.failed else healthy, report.render()])))
    return int(report.failed)


def _open(log: Path) -> io.BufferedReader:
    if log != Path("-"):
        return log.open("rb")
    if os.isatty(0):
        console.say("Paste the log, then press Ctrl-D on a line of its own")
    return open(0, "rb", closefd=False)
