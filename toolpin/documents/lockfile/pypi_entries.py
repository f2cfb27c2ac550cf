"""The PyPI entries of a `pixi.lock`: taking them out, and putting others in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toolpin.documents.lockfile import document
from toolpin.documents.lockfile.document import Document

_SETTINGS = ("indexes", "find-links")


@dataclass
class PypiEntries:
    packages: dict[tuple[str, str], list[Document]] = field(default_factory=dict)
    """By environment and platform."""
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The indexes of each environment."""

    @classmethod
    def of(cls, lock: Document) -> "PypiEntries":
        by_location = {one["pypi"]: one for one in lock["packages"] or [] if "pypi" in one}
        found = cls()
        for name, environment in lock["environments"].items():
            found.settings[name] = {k: environment[k] for k in _SETTINGS if k in environment}
            for platform, listed in (environment.get("packages") or {}).items():
                entries = [by_location[one["pypi"]] for one in listed if "pypi" in one]
                found.packages[name, platform] = entries
        return found

    def placed_in(self, lock: Document) -> Document:
        """`lock` with these entries in place of its own."""
        environments = {}
        used: dict[str, Document] = {}
        for name, environment in lock["environments"].items():
            packages, has_pypi = {}, False
            for platform, listed in (environment.get("packages") or {}).items():
                entries = self.packages.get((name, platform), [])
                used |= {one["pypi"]: one for one in entries}
                packages[platform] = [*_conda(listed), *({"pypi": one["pypi"]} for one in entries)]
                has_pypi = has_pypi or bool(entries)
            rest = {key: value for key, value in environment.items() if key not in _SETTINGS}
            settings = self.settings.get(name, {}) if has_pypi else {}
            environments[name] = {**rest, **settings, "packages": packages}
        packages_ = [*_conda(lock["packages"] or []), *used.values()]
        return {**lock, "environments": environments, "packages": packages_}


def _conda(entries: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return [one for one in entries if "pypi" not in one]


def provided(lock: Document, environment: str, platform: str) -> dict[str, tuple[str, str]]:
    """The conda name and version of each conda package that stands for a PyPI package."""
    listed = {one.get("conda") for one in lock["environments"][environment]["packages"][platform]}
    found = {}
    for entry in lock["packages"]:
        if (url := entry.get("conda")) and url in listed and (named := document.identity(url)):
            for purl in entry.get("purls") or ():
                found[purl.removeprefix("pkg:pypi/").partition("?")[0]] = named[:2]
    return found
