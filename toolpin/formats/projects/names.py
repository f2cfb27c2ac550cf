"""Typed access to `names.toml`."""

import functools
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from toolpin import toml
from toolpin.formats.projects.model import Want
from toolpin.toolchain import packages


@functools.cache
def _data() -> dict[str, Any]:
    return toml.read(Path(__file__).with_name("names.toml"))


def key(name: str) -> str:
    return canonicalize_name(name)


def _matches(entry: dict[str, Any], want: Want) -> bool:
    name = key(want.name)
    patterns = [*entry.get("conda" if want.conda else "pypi", ()), *entry.get("both", ())]
    return name not in entry.get("except", ()) and any(fnmatchcase(name, one) for one in patterns)


def role(want: Want) -> str | None:
    """The part of the toolchain whose version `want` requests."""
    found = packages.role(want.name, is_conda=want.conda)
    return None if found in ("libtorch", "sysroot") else found


def companion(want: Want) -> str | None:
    """Its name on conda-forge, if it must match the torch release."""
    return packages.companion(want.name)


def why_dropped(want: Want) -> str | None:
    for entry in _data()["dropped"]:
        if _matches(entry, want) and (want.exact or not entry.get("exact")):
            return str(entry["why"])
    return None
