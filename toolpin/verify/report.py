"""The outcome of `verify`, as text and as JSON."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from toolpin import console
from toolpin.verify.model import Problem

_MOST_FILES = 8


@dataclass(frozen=True)
class Report:
    environment: str
    prefix: Path
    packages: int
    files: int
    problems: list[Problem]
    repaired: list[Problem] = field(default_factory=list)

    def to_json(self) -> dict[str, object]:
        return {
            **vars(self),
            "prefix": str(self.prefix),
            "ok": not self.problems,
            "problems": [problem.to_json() for problem in self.problems],
            "repaired": [problem.to_json() for problem in self.repaired],
        }

    def lines(self) -> list[str]:
        found = []
        for problem in self.repaired:
            # What was deleted for good is listed in full.
            is_extra = problem.kind == "extra"
            found += _lines("removed" if is_extra else "repaired", problem, whole=is_extra)
        for problem in self.problems:
            found += _lines(problem.kind, problem, whole=False)
        return [_plain(line) for line in found]


def _lines(label: str, problem: Problem, *, whole: bool) -> list[str]:
    subject = f" {problem.package} ({problem.source})" if problem.package else ""
    paths = sorted(problem.files)
    shown = paths if whole else paths[:_MOST_FILES]
    lines = [f"{label}{subject}: {problem.detail}"]
    lines += [f"  {problem.files[path]}: {path}" for path in shown]
    if more := len(paths) - len(shown):
        lines.append(f"  and {more:,} more, which `--json` lists")
    return lines


def _plain(line: str) -> str:
    """A file's name may hold any byte."""
    text = os.fsencode(line).decode(errors="backslashreplace").replace("\n", "\\n")
    return console.printable(text)
