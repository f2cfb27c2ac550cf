"""Typed access to `causes.toml`."""

import functools
from dataclasses import dataclass
from pathlib import Path

from toolpin import toml


@dataclass(frozen=True)
class Cause:
    title: str
    fix: str
    lockable: bool = True
    fix_when_locked: str | None = None


@functools.cache
def known() -> dict[str, Cause]:
    """Return all causes by name, ordered from root cause to symptom."""
    rows = toml.loads(Path(__file__).with_name("causes.toml").read_text("utf-8"))
    return {name: Cause(**row) for name, row in rows.items()}
