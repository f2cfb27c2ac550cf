"""Typed access to `names.toml`."""

from fnmatch import fnmatchcase
from typing import Any

from packaging.utils import canonicalize_name

from toolpin import toml
from toolpin.exchange.projects.model import Want
from toolpin.toolchain import packages
from toolpin.toolchain.model import WHEEL_TORCH


def _matches(entry: dict[str, Any], want: Want) -> bool:
    name = canonicalize_name(want.name)
    patterns = [*entry.get("conda" if want.conda else "pypi", ()), *entry.get("both", ())]
    return name not in entry.get("except", ()) and any(fnmatchcase(name, one) for one in patterns)


def role(want: Want) -> str | None:
    """The part of the toolchain whose version `want` requests."""
    found = packages.role(want.name, is_conda=want.conda)
    return None if found in ("libtorch", "sysroot") else found


def why_dropped(want: Want, source: str) -> str | None:
    for entry in toml.bundled("exchange/projects/names.toml")["dropped"]:
        applies = want.conda or source != WHEEL_TORCH or not entry.get("conda-torch")
        if applies and _matches(entry, want) and (want.exact or not entry.get("exact")):
            return str(entry["why"])
    return None
