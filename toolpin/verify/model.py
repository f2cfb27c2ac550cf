"""What packages say that they installed, and what a comparison found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

State = Literal["edited", "missing", "relinked", "not executable", "unreadable", "extra"]
Source = Literal["conda", "pypi"]


class Claim(NamedTuple):
    """What one package expects at one path."""

    hashes: frozenset[str] = frozenset()
    """From each witness; if they disagree, no file satisfies them. A link's is of its text."""
    is_link: bool = False
    is_executable: bool = False
    confirm: Callable[[bytes], bool] | None = None
    """A second opinion on a file whose hash depends on the prefix."""
    cached: Path | None = None
    """The file in a cache that it was installed from."""


@dataclass(eq=False)
class Package:
    """A package in the prefix, whether or not the lock has it."""

    source: Source
    name: str
    version: str
    record: str
    """Its file in `conda-meta`, or its `.dist-info` folder."""
    claims: dict[str, Claim] = field(default_factory=dict)
    objection: str | None = None
    """Why it is not the locked package. Its files then count for nothing."""


@dataclass
class Problem:
    kind: Literal["damaged", "missing", "different", "extra", "cache", "environment"]
    source: Source | None
    package: str | None
    """`None` for files that belong to no package, and for the environment as a whole."""
    detail: str
    files: dict[str, State] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        listed = [{"path": path, "state": state} for path, state in sorted(self.files.items())]
        return {**vars(self), "files": listed}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
