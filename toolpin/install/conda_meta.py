"""The records of a prefix's conda packages."""

import json
import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from toolpin.install.tree import is_bytecode


class Record(NamedTuple):
    name: str
    paths: list[str]
    """Where its files are. One that another package also has may be set aside."""
    shared: set[str]
    """Where those that are set aside belong."""


def records(prefix: Path, but: Container[str] = ()) -> list[Record]:
    """All `but` those of these names. One that cannot be read is deleted, to be linked again."""
    found = []
    for path in sorted(prefix.glob("conda-meta/[!.]*.json")):
        if path.stem.rsplit("-", 2)[0] in but:
            continue
        try:
            record = json.loads(path.read_bytes())
            entries = record["paths_data"]["paths"]
            shared = {one["original_path"] for one in entries if one.get("original_path")}
            found.append(Record(record["name"].lower(), [one["_path"] for one in entries], shared))
        except (ValueError, KeyError, TypeError, AttributeError):
            path.unlink()
    return found


def damaged(prefix: Path) -> set[str]:
    """The packages that have lost files, and those that share a path with one of them."""
    every = records(prefix)
    names = {
        one.name
        for one in every
        if not all(os.path.lexists(f"{prefix}/{path}") or is_bytecode(path) for path in one.paths)
    }
    shared = {path for one in every for path in one.shared} if names else set()
    claims = {one.name: one.shared | shared.intersection(one.paths) for one in every}
    while more := {
        name
        for name in claims.keys() - names
        if any(claims[name] & claims[other] for other in names)
    }:
        names |= more
    return names


def remove_unused_copies(prefix: Path) -> None:
    """Workaround: py-rattler can keep a file that it has set aside after its package has gone."""
    found = prefix.glob("__clobbers__/**/*")
    aside = [path for path in found if path.is_symlink() or path.is_file()]
    claimed = {path for one in records(prefix) for path in one.paths} if aside else set()
    for path in aside:
        if str(path.relative_to(prefix)) not in claimed:
            path.unlink()
