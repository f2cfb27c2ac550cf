"""Typed access to `names.toml`."""

import functools
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from toolpin import toml
from toolpin.formats.projects.model import Want


@functools.cache
def _data() -> dict[str, Any]:
    return toml.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))


def key(name: str) -> str:
    return canonicalize_name(name)


def _matches(entry: dict[str, Any], want: Want) -> bool:
    name = key(want.name)
    patterns = [*entry.get("conda" if want.conda else "pypi", ()), *entry.get("both", ())]
    return name not in entry.get("except", ()) and any(fnmatchcase(name, one) for one in patterns)


def _first(table: str, want: Want) -> str | None:
    return next((name for name, entry in _data()[table].items() if _matches(entry, want)), None)


def role(want: Want) -> str | None:
    """The part of the toolchain that `want` stands for."""
    return _first("roles", want)


def companion(want: Want) -> str | None:
    """Its name on conda-forge, if it must match the torch release."""
    return _first("companions", want)


def why_dropped(want: Want) -> str | None:
    for entry in _data()["dropped"]:
        if _matches(entry, want) and (want.exact or not entry.get("exact")):
            return str(entry["why"])
    return None
