"""Keeping an unpack's memory small.

To write the prefix into a library, pixi maps all of it, and triton's has 710 MB. So a package
with such a file is linked ahead of pixi, by the same installer, and only that file is streamed.
"""

import asyncio
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rattler

from toolpin import files, folders
from toolpin.pixi.package_cache import stem
from toolpin.verify.relocation import in_strings

LARGE = 64 * 2**20
_BLOCK = 2**20
Entry = dict[str, Any]
"""One file in a package's `info/paths.json`."""


def link_ahead(records: Iterable[rattler.RepoDataRecord], prefix: Path) -> None:
    """Do nothing unless `prefix` is new. Stopped at any point, this leaves no file wrong."""
    if (prefix / "conda-meta").exists():
        return
    large = [(record, found) for record in records if (found := _large(record, prefix))]
    if not large:
        return
    written = [[_relocate(record, one, prefix) for one in found] for record, found in large]
    with tempfile.TemporaryDirectory(dir=folders.pixi_cache()) as cache:
        for record, found in large:
            _copy_without(record, found, Path(cache))
        wanted = [record for record, _ in large]
        asyncio.run(rattler.install(wanted, prefix, cache_dir=Path(cache), show_progress=False))
    for (record, _), entries in zip(large, written, strict=True):
        path, source = prefix / "conda-meta" / f"{stem(record)}.json", str(_folder(record))
        installed = json.loads(path.read_bytes())
        installed["files"] += [entry["_path"] for entry in entries]
        installed["paths_data"]["paths"] += entries
        installed["extracted_package_dir"] = source
        if installed.get("link"):
            installed["link"]["source"] = source
        files.write(path, json.dumps(installed, indent=2))


def _folder(record: rattler.RepoDataRecord) -> Path:
    return folders.packages() / stem(record)


def _large(record: rattler.RepoDataRecord, prefix: Path) -> list[Entry]:
    """Its large binaries that hold a prefix; none if linking it needs more than its files."""
    listing = _folder(record) / "info" / "paths.json"
    if (
        not listing.is_file()
        or not record.noarch.none
        or any(_folder(record).glob("bin/.*link.sh"))
    ):
        return []
    return [
        entry
        for entry in json.loads(listing.read_bytes())["paths"]
        if entry.get("size_in_bytes", 0) > LARGE
        and (entry.get("file_mode"), entry["path_type"]) == ("binary", "hardlink")
        and len(entry.get("prefix_placeholder", "")) >= len(os.fsencode(prefix))
        and not {"", ".."} & set(entry["_path"].split("/"))
    ]


def _relocate(record: rattler.RepoDataRecord, entry: Entry, prefix: Path) -> Entry:
    old, new = entry["prefix_placeholder"].encode(), os.fsencode(prefix)
    source, target = _folder(record) / entry["_path"], prefix / entry["_path"]
    target.parent.mkdir(parents=True, exist_ok=True)
    digest, rest = hashlib.sha256(), b""
    with source.open("rb") as reader, target.open("wb") as writer:
        while data := rest + (block := reader.read(_BLOCK)):
            end = data.rfind(b"\0") + 1 if block else len(data)
            done = in_strings(data[:end], old, new)
            rest = data[end:]
            digest.update(done)
            writer.write(done)
    shutil.copystat(source, target)
    return {**entry, "sha256_in_prefix": digest.hexdigest()}


def _copy_without(record: rattler.RepoDataRecord, entries: list[Entry], cache: Path) -> None:
    source, target = _folder(record), cache / stem(record)

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:  # Not every cluster's file system has hard links.
            shutil.copy2(old, new)

    shutil.copytree(source, target, symlinks=True, copy_function=link)
    shutil.copyfile(f"{source}.lock", f"{target}.lock")
    listing = json.loads((source / "info" / "paths.json").read_bytes())
    listing["paths"] = [entry for entry in listing["paths"] if entry not in entries]
    (target / "info" / "paths.json").unlink()
    (target / "info" / "paths.json").write_text(json.dumps(listing))
