"""Reading uv's cache. uv prints no package's requirements, but it keeps them there."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgpack

from toolpin import files
from toolpin.tools.uv.model import Metadata, Release


def metadata(cache: Path, release: Release) -> Metadata | None:
    """What uv has read from a wheel of this release, or from its source archive."""
    name, version = release.name, release.version
    origins = ("url/*", "path/*") if release.is_direct else ("pypi", "index/*")
    places = [f"wheels-v*/{origin}/{name}/*.msgpack" for origin in origins]
    found = [path for place in places for path in cache.glob(place)]
    found = [path for path in found if path.name.startswith(version.partition("+")[0])]
    found += _in_source_cache(cache, name, version, "metadata.msgpack")
    for path in sorted(found, key=os.path.getmtime, reverse=True):
        with path.open("rb") as file:
            fields = next(msgpack.Unpacker(file, strict_map_key=False))
        fields = fields[0] if isinstance(fields[0], list) else fields
        if fields[1] == version:
            return Metadata(name, version, tuple(fields[2]), fields[3])
    return None


def source(cache: Path, name: str, version: str) -> Path | None:
    """The source archive that uv has unpacked in order to build it."""
    return max(_in_source_cache(cache, name, version, "src"), key=os.path.getmtime, default=None)


def unpacked(cache: Path) -> Iterable[Path]:
    """A link to each wheel that uv has unpacked from a file, in a folder of its package's name."""
    return filter(Path.is_symlink, cache.glob("wheels-v*/url/*/*/*"))


def forget(link: Path) -> None:
    """Delete that one wheel. uv's own command would delete every release of the package."""
    content = link.resolve()
    files.discard(link.parents[1])
    if content.is_dir():
        files.discard(content)


def _in_source_cache(cache: Path, name: str, version: str, entry: str) -> Iterable[Path]:
    for index in ("pypi", "index/*"):
        yield from cache.glob(f"sdists-v*/{index}/{name}/{version}/*/{entry}")
