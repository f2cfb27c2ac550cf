"""Compiled results in the cache, for other workspaces, CI runs and machines to take up.

An entry is one file, `<toolchain key>/<recipe>/<command>-<record>`: a line of JSON, which is the
record of what the result was made from, and then the result. No entry contains the path of a
workspace, each is written in one step, and whoever takes one checks it against its own files. So
entries can be copied to another cache, or deleted, at any time.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolpin import files
from toolpin.pixi.caches import Caches

Record = dict[str, Any]
"""A step's `output` and `command`, and the digests of the `files` that it wrote and read."""

_MOST_PER_COMMAND = 8


def folder(caches: Caches, key: str) -> Path:
    """All that was compiled with the toolchain `key`, which is an `Environment.key`."""
    return caches.kernels / key


def build_folder(state: Path, key: str) -> Path:
    """Where the environment with this state folder compiles."""
    return state / "kernels" / key


def current(caches: Caches, state: Path, key: str) -> list[Path]:
    """The entries that an environment's builds last used.

    Put at the same place in another cache, they let `toolpin build` there compile nothing.
    """
    entries = []
    for path in sorted(build_folder(state, key).glob("*/*.json")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            entries.append(_entry(folder(caches, key), json.loads(path.read_bytes())))
    return [entry for entry in entries if entry.is_file()]


def keep(store: Path, record: Record, result: Path) -> None:
    """A cache that is full or read-only does not fail a build."""
    entry = _entry(store, record)
    with contextlib.suppress(OSError):
        if files.write(entry, json.dumps(record).encode() + b"\n" + result.read_bytes()):
            for old in _newest_first(store, record)[_MOST_PER_COMMAND:]:
                old.unlink()


def candidates(store: Path, wanted: Record) -> Iterator[tuple[Record, bytes]]:
    """The undamaged results of the `command` of `wanted`, whatever files they were made from."""
    for entry in _newest_first(store, wanted):
        with contextlib.suppress(OSError):
            if found := _read(store, entry):
                yield found
            else:
                entry.unlink()


def _read(store: Path, entry: Path) -> tuple[Record, bytes] | None:
    head, _, result = entry.read_bytes().partition(b"\n")
    with contextlib.suppress(ValueError, KeyError, TypeError):
        record = json.loads(head)
        is_whole = record["files"][record["output"]] == hashlib.sha256(result).hexdigest()
        if is_whole and _entry(store, record) == entry:
            return record, result
    return None


def _newest_first(store: Path, record: Record) -> list[Path]:
    entry = _entry(store, record)
    try:
        found = entry.parent.glob(f"{_digest(record['command'])}-*")
        return sorted(found, key=lambda path: -path.stat().st_mtime_ns)
    except OSError:
        return []


def _entry(store: Path, record: Record) -> Path:
    recipe = record["output"].partition("/")[0]
    return store / f"{recipe}/{_digest(record['command'])}-{_digest(record)}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
