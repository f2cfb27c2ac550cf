"""A `pixi.lock` as plain data, and what the URLs in it tell."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toolpin import yaml
from toolpin.documents.lockfile import platform_rows
from toolpin.documents.lockfile.model import Lock, in_pixis_layout
from toolpin.documents.manifest.model import DEFAULT, Manifest
from toolpin.errors import ToolpinError, did_you_mean

Document = dict[str, Any]


def as_pixi_writes(text: str, origin: Path) -> Lock:
    """In the newest format and pixi's own layout, so that the next change makes a small diff."""
    return Lock(in_pixis_layout(text, origin), origin)


def text_to_save(lock: Lock, saved: str, manifest: Manifest) -> str:
    """`lock` with its platforms named as in the text `saved`, which it replaces."""
    rows = re.search(r"(?m)^platforms:\n(?:[- ].*\n)*", saved)
    if not rows or "virtual-packages" not in rows[0]:
        return lock.text
    new = yaml.load_typed(in_pixis_layout(lock.text, manifest.lock_path))
    styled = platform_rows.in_style_of(yaml.load_typed(saved), new, manifest.virtual_packages)
    return in_pixis_layout(yaml.dump(styled), manifest.lock_path)


def narrowed(lock: Lock, origin: Path, environment: str | None, platforms: Sequence[str]) -> Lock:
    """`lock` with only `platforms`, and with `environment` alone as its default one."""
    parts = lock.all()
    if environment is not None:
        require_among("environment", environment, [one.environment for one in parts], origin)
    chosen = [one for one in parts if environment in (None, one.environment)]
    for platform in platforms:
        require_among("platform", platform, [one.platform for one in chosen], origin)
    chosen = [one for one in chosen if not platforms or one.platform in platforms]
    if len(chosen) == len(parts) and environment in (None, DEFAULT):
        return lock
    document = yaml.load_typed(lock.text)
    if environment is not None:
        document["environments"] = {DEFAULT: document["environments"][environment]}
    kept = {one.platform for one in chosen}
    for entry in document["environments"].values():
        entry["packages"] = {p: found for p, found in entry["packages"].items() if p in kept}
    if "platforms" in document:
        document["platforms"] = [one for one in document["platforms"] if one["name"] in kept]
    builds = {
        (one.environment if environment is None else DEFAULT, one.platform): dict(one.builds)
        for one in chosen
    }
    return _pruned(document, origin).with_builds(builds)


def without_environment(lock: Lock, origin: Path, environment: str) -> Lock:
    document = yaml.load_typed(lock.text)
    document["environments"].pop(environment, None)
    return _pruned(document, origin)


def _pruned(document: Document, origin: Path) -> Lock:
    """The lock without the packages that no environment has."""
    rows = (entry.get("packages") or {} for entry in document["environments"].values())
    used = {location(one) for row in rows for listed in row.values() for one in listed}
    packages = [one for one in document["packages"] if location(one) in used]
    return as_pixi_writes(yaml.dump({**document, "packages": packages}), origin)


def require_among(what: str, name: str, present: Sequence[str], origin: object) -> None:
    if name not in present:
        choices = sorted(set(present))
        raise ToolpinError(
            f"`{origin}` has no {what} `{name}`",
            hint=did_you_mean(name, choices) or f"it has {', '.join(choices) or 'none'}",
        )


def location(entry: Document) -> str:
    return str(next(iter(entry.values())))


def as_url(place: str) -> str:
    """pixi writes a package of a local channel as its path."""
    return Path(place).as_uri() if Path(place).is_absolute() else place


def channel_of(url: str) -> str:
    """The channel that a conda package's URL lies in."""
    return url.rsplit("/", 2)[0] + "/"


def identity(url: str) -> tuple[str, str, str] | None:
    """The name, version and build in a conda package's URL."""
    file = unquote(url.partition("?")[0].rpartition("/")[2])
    found = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", file)
    return (found[1], found[2], found[3]) if found and url.count("/") > 2 else None
