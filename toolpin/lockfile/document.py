"""A `pixi.lock` as plain data, and what the URLs in it tell."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import rattler
import yaml

from toolpin.errors import ToolpinError, did_you_mean
from toolpin.lockfile.model import Lock
from toolpin.manifest.model import DEFAULT

Document = dict[str, Any]


def load(text: str) -> Any:
    """Every scalar stays text, so that version `3.10` is not `3.1`."""
    return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))


def load_typed(text: str) -> Document:
    """For a lock that pixi wrote, which quotes what needs it, and that is to be written again."""
    return dict(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def dump(data: object) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.dump(data, Dumper=dumper, sort_keys=False, width=2**20, allow_unicode=True))


def as_pixi_writes(text: str, origin: Path) -> Lock:
    """In the newest format and pixi's own layout, so that the next change makes a small diff."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pixi.lock")
        path.write_text(text, "utf-8")
        rattler.LockFile.from_path(path).to_path(path)
        return Lock(path.read_text("utf-8"), origin)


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
    document = load_typed(lock.text)
    if environment is not None:
        document["environments"] = {DEFAULT: document["environments"][environment]}
    kept, used = {one.platform for one in chosen}, set()
    for entry in document["environments"].values():
        entry["packages"] = {p: found for p, found in entry["packages"].items() if p in kept}
        used |= {_location(one) for found in entry["packages"].values() for one in found}
    document["packages"] = [one for one in document["packages"] if _location(one) in used]
    if "platforms" in document:
        document["platforms"] = [one for one in document["platforms"] if one["name"] in kept]
    return as_pixi_writes(dump(document), origin)


def require_among(what: str, name: str, present: Sequence[str], origin: object) -> None:
    if name not in present:
        choices = sorted(set(present))
        raise ToolpinError(
            f"`{origin}` has no {what} `{name}`",
            hint=did_you_mean(name, choices) or f"it has {', '.join(choices) or 'none'}",
        )


def _location(entry: Document) -> str:
    return str(next(iter(entry.values())))


def as_url(location: str) -> str:
    """pixi writes a package of a local channel as its path."""
    return Path(location).as_uri() if Path(location).is_absolute() else location


def channel_of(url: str) -> str:
    """The channel that a conda package's URL lies in."""
    return url.rsplit("/", 2)[0] + "/"


def identity(url: str) -> tuple[str, str, str] | None:
    """The name, version and build in a conda package's URL."""
    file = unquote(url.partition("?")[0].rpartition("/")[2])
    found = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", file)
    return (found[1], found[2], found[3]) if found and url.count("/") > 2 else None
