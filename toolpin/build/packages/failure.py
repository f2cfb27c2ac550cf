"""The error of a source package that did not build."""

import re
from collections.abc import Sequence
from pathlib import Path

from toolpin import console
from toolpin.build.startup._toolpin_gpu import USE
from toolpin.build.startup._toolpin_reads import NO_WHEEL
from toolpin.errors import BuildFailed, ToolpinError

_COMPILER_ERROR = re.compile(
    r"^(?!\[\d+/\d+\]|\s*(raise|File) ).{0,600}?(\b(fatal |catastrophic )?error( #[\w-]+)?\s*: "
    r"(?!command |subprocess)|nvcc fatal|undefined reference|ld: cannot find"
    r"|CMake Error(.*:\n(?= ))?).*",
    re.MULTILINE,
)
_WIDTH = 400


def first_error(output: str) -> str:
    """The first error of a compiler. If none has failed, the last words of the script."""
    text = console.printable(output)
    if found := _COMPILER_ERROR.search(text):
        return re.sub(r"^(\.\./)+", "", re.sub(r"\n +", " ", found[0].strip()))[:_WIDTH]
    raised = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", text, re.MULTILINE)
    return (raised or text.strip().splitlines() or ["it printed nothing"])[-1].strip()[:_WIDTH]


def failed(
    name: str, why: str, log: Path, output: str = "", hint: str | None = None
) -> BuildFailed:
    lines = [f"`{name}` did not build", why, *([f"the whole log: {log}"] if log.exists() else [])]
    return BuildFailed("\n  ".join(lines), output=output, hint=hint)


def of(name: str, error: ToolpinError) -> BuildFailed:
    """`error` as the failure of the package `name`, also if it came before the build."""
    if isinstance(error, BuildFailed) and error.message.startswith(f"`{name}` did not build"):
        return error
    return BuildFailed(f"`{name}` did not build\n  {error.message}", output="", hint=error.hint)


def together(errors: Sequence[BuildFailed], *more_hints: str) -> BuildFailed:
    hints = [*dict.fromkeys(one.hint for one in errors if one.hint), *more_hints]
    message, output = "\n".join(one.message for one in errors), (one.output for one in errors)
    return BuildFailed(message, output="\n".join(output), hint="\n".join(hints))


def hint_for(name: str, output: str, *, was_offline: bool) -> str | None:
    table = f"`[tool.toolpin.extensions.{name}]`"
    if USE in first_error(output):
        return f"on a machine with a GPU, `target-gpu = false` in {table} lets its build use that"
    if missing := re.search(r"No module named '([\w]+)", output):
        command = f"toolpin add --build-for {name} {missing[1]}"
        return (
            f"if it needs the PyPI package `{missing[1]}` to build, `{command}` adds that to "
            f"`build-requires` in {table}"
        )
    is_refused = re.search(r"URLError|ProxyError|Connection refused|to 127\.0\.0\.1", output)
    if NO_WHEEL in output or (was_offline and is_refused):
        return f"its build may not download that; `network = true` in {table} allows that"
    return None
