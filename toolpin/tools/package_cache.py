"""pixi's cache of conda packages.

An entry is a folder, and a `.lock` file beside it. That file contains a revision number, and then
the hash by which pixi tells the package from another of the same name.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rattler import RepoDataRecord

from toolpin import files
from toolpin.errors import ToolpinError
from toolpin.tools.caches import Caches

_REVISION = (1).to_bytes(8, "big")


def stem(record: RepoDataRecord) -> str:
    """The name of a package's entry, and of its record in a prefix."""
    if "/" in (name := f"{record.name.normalized}-{record.version}-{record.build}"):
        raise ToolpinError(
            f"the name of the conda package `{name}` leads out of the cache",
            hint="do not use its channel, and check whether `pixi.lock` was edited",
        )
    return name


def is_cached(caches: Caches, record: RepoDataRecord) -> bool:
    return os.path.exists(f"{caches.packages}/{stem(record)}/info/index.json")


def download_size(caches: Caches, records: Iterable[RepoDataRecord]) -> int:
    return sum(record.size or 0 for record in records if not is_cached(caches, record))


def cached_hash(caches: Caches, record: RepoDataRecord) -> bytes:
    """The SHA-256 of the archive that the entry came from; empty if not known."""
    try:
        return (caches.packages / f"{stem(record)}.lock").read_bytes()[len(_REVISION) :]
    except OSError:
        return b""


def find(caches: Caches, record: RepoDataRecord) -> Path | None:
    """The unpacked package, unless the cache has it from another archive than the locked one."""
    folder, digest = caches.packages / stem(record), cached_hash(caches, record)
    return folder if folder.is_dir() and (not digest or record.sha256 in (None, digest)) else None


def add(caches: Caches, record: RepoDataRecord, unpacked: Path, sha256: bytes) -> None:
    """Make the checked folder `unpacked` the entry of `record`. Hold the packages' mutex."""
    entry = caches.packages / stem(record)
    if entry.exists():
        files.discard(entry)
    Path(f"{entry}.lock").write_bytes(_REVISION + sha256)
    unpacked.rename(entry)


def remove(entry: Path) -> None:
    files.discard(entry)
    Path(f"{entry}.lock").unlink(missing_ok=True)


def link_from(caches: Caches, entry: Path) -> None:
    """Take an entry from another cache, if it is still there and on the same disk."""
    caches.packages.mkdir(parents=True, exist_ok=True)
    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".", dir=caches.packages) as scratch:
        draft = Path(scratch, entry.name)
        shutil.copytree(entry, draft, symlinks=True, copy_function=os.link)
        shutil.copyfile(f"{entry}.lock", f"{draft}.lock")
        os.rename(f"{draft}.lock", caches.packages / f"{entry.name}.lock")
        draft.rename(caches.packages / entry.name)


def index_files(caches: Caches) -> list[Path]:
    """The cached indexes of channels."""
    pattern = re.compile(r"[0-9a-f]{8,}\.(json|info\.json|shards-cache-v\d+)")
    return sorted(path for path in caches.repodata.glob("*") if pattern.fullmatch(path.name))
