"""The packages that make up a toolchain. Their names are in `packages.toml`."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from toolpin import toml
from toolpin.toolchain.pypi.location import Location

if TYPE_CHECKING:
    from rattler import PypiLockedPackage, RepoDataRecord


@dataclass(frozen=True)
class Pin:
    """A conda dependency that toolpin writes into the manifest."""

    name: str
    version: str = "*"
    build: str | None = None
    channel: str | None = None

    def __str__(self) -> str:
        if self.channel:
            return f'{self.name}[version="{self.version}", channel="{self.channel}"]'
        return " ".join(filter(None, (self.name, self.version, self.build)))


class PypiPackage:
    """A locked PyPI package."""

    def __init__(self, locked: "PypiLockedPackage") -> None:
        self._locked = locked
        self.version: str = locked.version
        self.location = Location(locked.location)

    @functools.cached_property
    def requires_dist(self) -> list[str]:
        return self._locked.requires_dist

    @property
    def sha256(self) -> str | None:
        return self._hash("sha256") or self.location.sha256

    @property
    def md5(self) -> str | None:
        return self._hash("md5")

    def _hash(self, kind: str) -> str | None:
        try:
            return str(getattr(self._locked.hashes, kind).hex())
        except AttributeError:  # For a package without hashes, py-rattler wraps a `None`.
            return None


@dataclass(frozen=True)
class PackageSet:
    """The packages of one solved or locked environment, by name."""

    platform: str
    conda: "dict[str, RepoDataRecord]"
    pypi: dict[str, PypiPackage]


def by_name(records: Iterable["RepoDataRecord"]) -> "dict[str, RepoDataRecord]":
    return {record.name.normalized: record for record in records}


def reach(edges: Mapping[str, Iterable[str]], start: Iterable[str]) -> set[str]:
    """The packages `start`, and all that they need by `edges`."""
    seen, due = set(), list(start)
    while due:
        if (name := due.pop()) not in seen:
            seen.add(name)
            due += edges[name]
    return seen


_data = functools.partial(toml.bundled, "toolchain/packages.toml")


def _find(name: str, *lists: str) -> str | None:
    key = canonicalize_name(name)
    for role, entry in _data()["roles"].items():
        if any(fnmatchcase(key, pattern) for one in lists for pattern in entry.get(one, ())):
            return str(role)
    return None


def role(name: str, *, is_conda: bool) -> str | None:
    """The part of the toolchain whose version the package `name` tells, if any."""
    return _find(name, "names", "related") if is_conda else _find(name, "pypi")


def flag_for(name: str) -> str | None:
    """The flag of `toolpin init` that chooses `name`, if that is a part of the toolchain."""
    found = _find(name, "names")
    return found and _data()["roles"][found]["flag"]


def locked_name(name: str) -> str | None:
    """The conda package that a lock has for a part of the toolchain: `pytorch` for `torch`."""
    found = _find(name, "names")
    return found and _data()["roles"][found].get("locked")


def companion(name: str) -> str | None:
    """The usual name of a package that is built for one release of torch, if `name` is one."""
    key = canonicalize_name(name)
    return next((usual for usual, names in _data()["companions"].items() if key in names), None)
