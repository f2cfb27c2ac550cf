"""The last part of a `pixi.lock`: what each source package is built with.

pixi accepts a lock with this key, and leaves it out when it writes the lock again.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from toolpin import yaml
from toolpin.errors import ToolpinError
from toolpin.toolchain.pypi.location import Location

KEY = "toolpin-build-requirements"
FORMAT = 1
_PART = re.compile(rf"^{KEY}:.*\n?(?:[ #\r\n].*\n?)*", re.MULTILINE)


@dataclass(frozen=True)
class Tool:
    """One locked build requirement."""

    name: str
    version: str
    location: Location
    sha256: str


@dataclass(frozen=True)
class Build:
    """What one source package needs besides its environment."""

    source: str
    """The package's hash, or else its place."""
    added: tuple[str, ...]
    """The `build-requires` of its entry."""
    stated: tuple[str, ...]
    """The requirements in its files."""
    named: tuple[str, ...]
    """Those that its backend has named when asked."""
    environment: Mapping[str, str]
    """The versions of Python and of the environment's packages that this was resolved beside."""
    tools: tuple[Tool, ...]


Builds = dict[tuple[str, str], dict[str, Build]]
"""By environment and platform, then by source package."""


def part(text: str) -> str:
    found = _PART.search(text)
    return found[0] if found else ""


def without(text: str) -> str:
    return _PART.sub("", text)


def read(text: str, path: Path) -> Builds:
    if not (own := part(text)):
        return {}
    try:
        data = yaml.load(own)[KEY]
        if int(data["version"]) > FORMAT:
            raise ToolpinError(
                f"`{path}` has its build requirements in format {data['version']}; this toolpin "
                f"reads up to {FORMAT}",
                hint="upgrade toolpin",
            )
        return {
            (environment, platform): {name: _build(one) for name, one in packages.items()}
            for environment, platforms in data["environments"].items()
            for platform, packages in platforms.items()
        }
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        raise ToolpinError(
            f"`{path}` is damaged in `{KEY}`",
            hint="restore it from version control, or delete that key and run `toolpin lock`",
        ) from None


def _build(data: Any) -> Build:
    tools = tuple(
        Tool(one["name"], one["version"], Location(one["file"].strip()), one["sha256"])
        for one in data.get("packages", ())
    )
    for tool in tools:
        canonicalize_name(tool.name, validate=True)
        Version(tool.version)
        if not re.fullmatch(r"[0-9a-f]{64}", tool.sha256):  # It names a folder in the cache.
            raise ValueError(tool.sha256)
    added, stated, named = (
        tuple(str(Requirement(text)) for text in data.get(key, ()))
        for key in ("added", "stated", "named")
    )
    versions = {name: version.strip() for name, version in data["environment"].items()}
    return Build(data["source"], added, stated, named, versions, tools)


def written(text: str, builds: Builds) -> str:
    """The lock `text` with `builds` in place of its own."""
    environments: dict[str, dict[str, Any]] = {}
    for (environment, platform), packages in sorted(builds.items()):
        if entries := {name: _entry(packages[name]) for name in sorted(packages)}:
            environments.setdefault(environment, {})[platform] = entries
    if not environments:
        return without(text)
    own = yaml.dump({KEY: {"version": FORMAT, "environments": environments}})
    return without(text).rstrip("\n") + "\n" + own


def _entry(build: Build) -> dict[str, Any]:
    entry = {
        "source": build.source,
        "added": [*build.added],
        "stated": [*build.stated],
        "named": [*build.named],
        "environment": dict(sorted(build.environment.items())),
        "packages": [
            {
                "name": one.name,
                "version": one.version,
                "file": one.location.text,
                "sha256": one.sha256,
            }
            for one in build.tools
        ],
    }
    return {key: value for key, value in entry.items() if value}
