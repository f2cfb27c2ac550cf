"""Time and memory of reading users' files, at their usual size and at ten times that."""

import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.speed.programs import TOOLPIN, table, timed

USUAL = 250
"""Packages. A CUDA workspace with a large project has about as many."""
READ_PROJECT = """import sys; from pathlib import Path
from toolpin.exchange.projects import read_project
path = Path(sys.argv[1]); read_project(path, path.read_bytes(), path.parent, path.parent)"""


def _each(pattern: str, numbers: Iterable[int]) -> str:
    return "".join(pattern.format(n=n, hash=hashlib.sha256(b"%d" % n).hexdigest()) for n in numbers)


def _lock(numbers: range) -> str:
    address = "- conda: https://example.org/channel/linux-64/p{n}-1.0-0.conda\n"
    record = address + "  sha256: {hash}\n  size: 1000\n  depends:\n" + "  - p0 >=1.0,<2\n" * 8
    return (
        "version: 6\nenvironments:\n  default:\n    channels:\n"
        "    - url: https://example.org/channel/\n    packages:\n      linux-64:\n"
        f"{_each('      ' + address, numbers)}packages:\n{_each(record, numbers)}"
    )


FILES: dict[str, Callable[[range], str]] = {
    "requirements.txt": lambda ns: _each(
        "p{n}==1.0" + " \\\n  --hash=sha256:{hash}" * 8 + "\n", ns
    ),
    "environment.yml": lambda ns: "dependencies:\n" + _each("  - p{n}=1.0\n", ns),
    "pyproject.toml": lambda ns: (
        '[project]\nname = "a"\ndependencies = [\n' + _each('  "p{n}>=1.0",\n', ns) + "]\n"
    ),
    "pixi.lock": _lock,
}


def measure(path: Path) -> str:
    """A lock is compared with itself. A project's file is read and mapped, but not solved."""
    is_lock = path.suffix == ".lock"
    command = [TOOLPIN, "diff", str(path)] if is_lock else [sys.executable, "-c", READ_PROJECT]
    timing = timed([*command, path])
    return f"{timing.wall:.2f} s, {timing.peak_megabytes:.0f} MB"


def report() -> bool:
    rows = [("File", f"{USUAL} packages", f"{10 * USUAL:,} packages")]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            path, cells = Path(folder, name), []
            for count in (USUAL, 10 * USUAL):
                path.write_text(text(range(count)))
                cells.append(measure(path))
            rows.append((f"`{name}`", cells[0], cells[1]))
    print(table(*rows))
    return True
