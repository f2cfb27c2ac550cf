"""The manifest entries that an environment of a lock was solved with."""

from pathlib import Path
from typing import Any

import rattler

from toolpin.documents.lockfile import document
from toolpin.documents.lockfile.document import Document
from toolpin.errors import ToolpinError
from toolpin.system.network.connection import Connection
from toolpin.system.network.repodata import channel
from toolpin.toolchain.pypi.location import Location

_OPTIONS = {"strategy": "solve-strategy", "channel-priority": "channel-priority"}


def channel_name(url: str, connection: Connection) -> str:
    """The short name, where pixi's settings lead from it back to `url`."""
    url = url.rstrip("/")
    name = url.partition("://")[2].partition("/")[2]
    if not url.startswith("http") or not name:
        return url
    return name if str(channel(name, connection).base_url) == f"{url}/" else url


def channels(environment: Document, connection: Connection) -> list[str]:
    return [channel_name(one["url"], connection) for one in environment.get("channels") or []]


def _channel_urls(environment: Document) -> list[str]:
    return [one["url"].rstrip("/") + "/" for one in environment.get("channels") or []]


def solver_options(environment: Document) -> dict[str, str]:
    options = environment.get("options") or {}
    found = {key: options[name] for name, key in _OPTIONS.items() if name in options}
    return {key: value.replace("-version", "") for key, value in found.items()}


def prerelease_mode(environment: Document) -> dict[str, str]:
    """Unlike the indexes, pixi compares it even where no PyPI package is."""
    mode = (environment.get("options") or {}).get("pypi-prerelease-mode")
    return {"prerelease-mode": mode} if mode else {}


def pypi_options(environment: Document) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if indexes := environment.get("indexes"):
        found["index-url"] = indexes[0]
        found |= {"extra-index-urls": indexes[1:]} if indexes[1:] else {}
    if links := environment.get("find-links"):
        found["find-links"] = links
    return found


def conda_value(
    record: rattler.RepoDataRecord, environment: Document, connection: Connection
) -> Any:
    """Any version will do, since the lock fixes it; only the place has to be said."""
    listed = _channel_urls(environment)
    place = document.channel_of(record.url)
    if place in listed[1:]:
        return {"version": "*", "channel": channel_name(place, connection)}
    return {"url": record.url} if is_loose(record, environment) else "*"


def is_loose(record: rattler.RepoDataRecord, environment: Document) -> bool:
    """Whether a package was given by its URL. A relative channel does not tell."""
    listed = _channel_urls(environment)
    return all("://" in one and not record.url.startswith(one) for one in listed)


def pypi_source(entry: Document, root: Path) -> dict[str, Any] | None:
    """Where a PyPI package comes from, unless from an index or from `find-links`."""
    place = Location(location := entry["pypi"])
    if place.kind == "git":
        inner = {"subdirectory": place.subdirectory} if place.subdirectory else {}
        return {"git": place.repository, **inner, **place.revision}
    if place.kind != "path":
        return {"url": place.address} if place.kind == "url" else None
    if not (root / location).exists():
        raise ToolpinError(
            f"the lock takes `{entry['name']}` from `{location}`, which is not in `{root}`",
            hint="copy it there, or recreate the workspace in the project's own folder",
        )
    return {"path": location} | ({"editable": True} if entry.get("editable") == "true" else {})
