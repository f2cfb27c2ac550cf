"""A lock in which git has left conflict markers."""

import re
from pathlib import Path

from toolpin import yaml
from toolpin.documents.lockfile import build_requirements, document, platform_rows
from toolpin.documents.lockfile.document import Document
from toolpin.documents.lockfile.model import Lock
from toolpin.errors import ToolpinError

_MARKER = re.compile(r"^(<{7,}|\|{7,}|={7,}|>{7,})(?: .*)?\n", re.MULTILINE)


def sides(text: str) -> tuple[str, str]:
    """The file as each side of the merge would have it."""
    first, *rest = _MARKER.split(text if text.endswith("\n") else f"{text}\n")
    parts = list(zip(rest[::2], rest[1::2], strict=True))
    ours, theirs = (
        first + "".join(part for marker, part in parts if marker[0] in (side, ">")) for side in "<="
    )
    return ours, theirs


def agreed(text: str, path: Path) -> Lock:
    """The part of the lock that both sides have."""
    try:
        ours, theirs = (_read(side, path) for side in sides(text))
        common = document.as_pixi_writes(yaml.dump(_common(ours, theirs)), path)
        return common.with_builds(_common_builds(text, path))
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        raise ToolpinError(
            f"`{path}` has a merge conflict, and one of its sides is not a lock",
            hint="take one side with `git checkout --ours pixi.lock`, then run `toolpin lock`",
        ) from None


def _read(text: str, path: Path) -> Document:
    yaml.require_within_limits(text, path)
    lock = yaml.load_typed(build_requirements.without(text))
    return platform_rows.plain(lock) if "platforms" in lock else lock


def _common_builds(text: str, path: Path) -> build_requirements.Builds:
    try:
        ours, theirs = (build_requirements.read(side, path) for side in sides(text))
    except ToolpinError:  # They are locked anew.
        return {}
    return {
        place: {n: one for n, one in builds.items() if theirs.get(place, {}).get(n, one) == one}
        for place, builds in ours.items()
    }


def _common(ours: Document, theirs: Document) -> Document:
    """Git merges line by line, so a package counts only if its whole entry is the same."""
    others = {document.location(one): one for one in theirs["packages"]}
    entries = {
        place: one for one in ours["packages"] if others.get(place := document.location(one)) == one
    }
    environments = {}
    for name, entry in ours["environments"].items():
        other = theirs["environments"].get(name, entry).get("packages") or {}
        packages = {}
        for row, listed in (entry.get("packages") or {}).items():
            both = entries.keys() & map(document.location, other.get(row, listed))
            packages[row] = [one for one in listed if document.location(one) in both]
        environments[name] = {**entry, "packages": packages}
    return {**ours, "environments": environments, "packages": [*entries.values()]}
