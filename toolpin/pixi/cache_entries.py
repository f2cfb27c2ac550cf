"""Entries of pixi's package cache that toolpin makes itself, from archives that it has checked.

An entry is a folder and a `.lock` file beside it. That holds a revision number, and then the hash
by which pixi tells the package from another of the same name.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rattler import RepoDataRecord
from rattler.package_streaming import extract

from toolpin import console, folders
from toolpin.errors import ToolpinError
from toolpin.host import disk_space
from toolpin.install import pypi_files
from toolpin.manifest.model import Manifest
from toolpin.network import download
from toolpin.network.download import Download
from toolpin.pixi.package_cache import is_cached, stem, without_pixi
from toolpin.workspace.lock_mode import forbidden_offline

DISCARDED = ".toolpin-discarded"
"""It ends the name of a folder that is being deleted."""
_REVISION = (1).to_bytes(8, "big")


def archive_name(record: RepoDataRecord) -> str:
    return stem(record) + (".tar.bz2" if record.file_name.endswith(".tar.bz2") else ".conda")


def sha256(record: RepoDataRecord) -> str | None:
    return record.sha256.hex() if record.sha256 else None


def find(record: RepoDataRecord) -> Path | None:
    """The unpacked package, unless the cache has it from another archive than the locked one."""
    folder, origin = folders.packages() / stem(record), _origin(record)
    return folder if folder.is_dir() and (not origin or record.sha256 in (None, origin)) else None


def _origin(record: RepoDataRecord) -> bytes:
    try:
        return (folders.packages() / f"{stem(record)}.lock").read_bytes()[len(_REVISION) :]
    except OSError:
        return b""


def require_locked(
    manifest: Manifest, records: Collection[RepoDataRecord], prefix: Path, *, offline: bool
) -> None:
    """See to it that pixi links into `prefix` no cached package with another hash.

    pixi compares only a SHA-256, and only if the entry has one. Where that differs, it notes the
    new one before it downloads, so after a failure it takes the old files for the new package.
    """
    unproven = (one for one in records if not one.sha256 or one.sha256 != _origin(one))
    due = [one for one in unproven if not _is_installed(one, prefix)]
    _warn_if_unhashed(due)
    doubtful = [one for one in due if (one.sha256 or one.md5) and is_cached(one)]
    if doubtful and not offline:
        renew(manifest, doubtful, "Downloading what is cached without the locked hash")
    elif others := [stem(one) for one in doubtful if not find(one)]:
        raise forbidden_offline(others)
    elif names := ", ".join(f"`{stem(one)}`" for one in doubtful):
        console.warn(f"only a download could check the cached {names} against the lock's hash")


def _is_installed(record: RepoDataRecord, prefix: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        noted = json.loads((prefix / "conda-meta" / f"{stem(record)}.json").read_bytes())
        return not differing_hash(record, noted)
    return False


def differing_hash(record: RepoDataRecord, noted: Mapping[str, object]) -> str | None:
    """The kind of hash by which a record in `conda-meta` is not the locked one, if any."""
    kind, digest = ("sha256", record.sha256) if record.sha256 else ("md5", record.md5)
    return kind if digest and noted.get(kind) != digest.hex() else None


def _warn_if_unhashed(records: Sequence[RepoDataRecord]) -> None:
    download.warn_of_unhashed([stem(one) for one in records if not one.sha256 and not one.md5])


def renew(manifest: Manifest, records: Sequence[RepoDataRecord], title: str) -> None:
    """Each entry is replaced whole, and only once every download has succeeded."""
    size = sum(record.size or 0 for record in records)
    disk_space.require(
        "renewing the package cache", (folders.packages(), size * (1 + disk_space.UNPACKED))
    )
    # Named after the workspace, whose lock is held: the next run clears what a kill leaves.
    name = hashlib.sha256(os.fsencode(manifest.root)).hexdigest()[:16]
    scratch = folders.pixi_cache() / f"toolpin-repair-{name}"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        fetch_archives(manifest, records, scratch, title)
        for record in records:
            place(record, scratch / archive_name(record))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def fetch_archives(
    manifest: Manifest, records: Sequence[RepoDataRecord], folder: Path, title: str
) -> None:
    """Have each archive in `folder` under its `archive_name`, with the hash that was locked."""
    work = [Download(str(one.url), sha256(one), folder / archive_name(one)) for one in records]
    _warn_if_unhashed(records)
    download.fetch(pypi_files.with_logins(manifest, work), manifest.root, title)
    for record, done in zip(records, work, strict=True):
        if record.md5 and not record.sha256:
            download.require_hash(done.path.name, done.path, record.md5.hex(), "md5")


def place(record: RepoDataRecord, archive: Path) -> None:
    """Turn a checked archive into the entry of `record`."""
    entry, fresh = folders.packages() / stem(record), archive.with_name(f"{archive.name}.d")
    origin = record.sha256 or bytes.fromhex(download.sha256_of(archive))
    try:
        extract(archive, fresh)
    except Exception as error:  # py-rattler has no class for this one.
        raise ToolpinError(
            f"cannot unpack `{archive.name}`: {error}",
            hint="check the free space and your disk quota",
        ) from error
    archive.unlink()
    with without_pixi():
        entry.parent.mkdir(parents=True, exist_ok=True)
        if entry.exists():
            discard(entry)
        Path(f"{entry}.lock").write_bytes(_REVISION + origin)
        shutil.move(fresh, entry)


def discard(folder: Path) -> None:
    """Move it aside first, so that a killed command leaves no half of it under its name."""
    doomed = folder.rename(folder.with_name(f".{uuid.uuid4().hex}{DISCARDED}"))
    doomed.unlink() if doomed.is_symlink() else shutil.rmtree(doomed)
