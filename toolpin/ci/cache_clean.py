"""Removing from the cache what a workspace does not need.

The cache is shared with pixi and with other workspaces. So this looks only in the folders whose
entries can be fetched or built again, and leaves those that an environment has hard links to.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from toolpin import console, folders
from toolpin.activation import install_record
from toolpin.ci.cache_key import require_lock
from toolpin.errors import ToolpinError
from toolpin.install import pypi_files
from toolpin.install.pypi import wheel_folder
from toolpin.kernels import store
from toolpin.kernels.catalog import Catalog
from toolpin.lockfile.model import Locked, toolchain_of
from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest
from toolpin.pixi import binary, name_map
from toolpin.pixi.cache_entries import DISCARDED, discard
from toolpin.pixi.package_cache import stem, to_ourselves
from toolpin.toolchain.packages import toolchain_key
from toolpin.workspace import layout

_RECENT_SECONDS = 10
"""A channel index this young may be one that a solve is about to open."""


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    size: int


@dataclass
class Cleaning:
    removed: list[Entry] = field(default_factory=list)
    linked: list[Entry] = field(default_factory=list)
    """Not needed here, but part of an installed environment: removing them would free nothing."""
    denied: list[Entry] = field(default_factory=list)
    """Not needed here, but not this user's to remove."""

    def to_json(self) -> dict[str, object]:
        lists = {
            name: [{"kind": one.kind, "path": str(one.path), "bytes": one.size} for one in entries]
            for name, entries in vars(self).items()
        }
        return {"freed_bytes": sum(entry.size for entry in self.removed), **lists}


def summary(entries: list[Entry]) -> str:
    counts = Counter(entry.kind for entry in entries)
    kinds = ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items())
    return f"{console.size(sum(entry.size for entry in entries))} ({kinds})"


def clean(manifest: Manifest, only: str | None, *, dry_run: bool, linked: bool) -> Cleaning:
    """Keep what the environment `only` needs, or every one. With `linked`, spare nothing else."""
    if only is not None:
        manifest.require(only)
    kept = [one for one in require_lock(manifest).all() if only in (None, one.environment)]
    if not kept:
        raise ToolpinError(
            f"`pixi.lock` has no environment `{only or 'default'}`", hint="run `toolpin lock`"
        )
    result = Cleaning()
    with nullcontext() if dry_run else to_ourselves():
        for kind, path in list(_surplus(manifest, kept)):
            if path.is_symlink() or not path.exists():
                continue
            size, is_linked = _measure(path)
            entry = Entry(kind, path, size)
            if is_linked and not linked and not _is_leftover(path):
                result.linked.append(entry)
            elif _is_ours(path) and (dry_run or _remove(path)):
                result.removed.append(entry)
            else:
                result.denied.append(entry)
    return result


def _surplus(manifest: Manifest, kept: list[Locked]) -> Iterator[tuple[str, Path]]:
    records = [*binary.listed_records(), *(r for one in kept for r in one.conda.values())]
    for path in _others(folders.packages(), map(stem, records)):
        is_package = not path.name.startswith(".") and (path / "info" / "index.json").is_file()
        if is_package or _is_leftover(path):
            yield "conda package", path
    wanted = [file for one in kept for file in pypi_files.of(one, manifest.root) if file.is_remote]
    for path in _others(pypi_files.store(), (file.path.parent.name for file in wanted)):
        yield "PyPI file", path
    for path in _surplus_wheels(manifest, kept):
        yield "wheel folder", path
    for path in _surplus_kernels(manifest, kept):
        yield "kernel build", path
    for path in _others(folders.pixi_cache() / "repodata", ()):
        if re.fullmatch(r"[0-9a-f]{8,}\.(json|info\.json|shards-cache-v\d+)", path.name):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _RECENT_SECONDS:
                    yield "channel index file", path


def _surplus_wheels(manifest: Manifest, kept: list[Locked]) -> list[Path]:
    names = []
    for locked in (one for one in kept if one.pypi):
        if installed := install_record.load(manifest.path, locked.environment):
            names.append(wheel_folder(locked, installed).name)
        else:
            return []  # Only an install says which folder is its own, and a build can take hours.
    return _others(name_map.wheel_cache().parent, names)


def _surplus_kernels(manifest: Manifest, kept: list[Locked]) -> Iterator[Path]:
    used: dict[str, list[Path]] = {}
    for locked in (one for one in kept if tool_table.owner_of(manifest, one.environment)):
        key = toolchain_key(locked.conda, toolchain_of(manifest, locked).archs)
        installed = install_record.load(manifest.path, locked.environment)
        current = store.current(layout.state(Path(installed.prefix)), key) if installed else []
        used.setdefault(key, []).extend(current)
    yield from _others(store.root(), used)
    recipes = Catalog(manifest.root).folders
    for key, entries in used.items():
        yield from _others(store.folder(key), recipes)
        # Of a recipe that has not been built here, any entry may be the current one.
        for folder in sorted({one.parent for one in entries if one.parent.name in recipes}):
            yield from _others(folder, (entry.name for entry in entries))


def _others(folder: Path, names: Iterable[str]) -> list[Path]:
    wanted = set(names)
    return sorted(path for path in folder.glob("*") if path.name not in wanted)


def _measure(path: Path) -> tuple[int, bool]:
    """The bytes under `path`, and whether a file there has a hard link from outside."""
    inside = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    sizes: dict[int, int] = {}
    links: dict[int, int] = {}
    for file in inside if path.is_dir() else [path]:
        with suppress(OSError):
            status = file.lstat()
            sizes[status.st_ino] = status.st_size
            links[status.st_ino] = links.get(status.st_ino, status.st_nlink) - 1
    return sum(sizes.values()), any(links.values())


def _is_leftover(path: Path) -> bool:
    """Whether a command was killed while it deleted `path`."""
    return path.name.endswith(DISCARDED) or path.name.startswith(".toolpin-removing-")


def _is_ours(path: Path) -> bool:
    return path.stat().st_uid == os.getuid() and os.access(path.parent, os.W_OK)


def _remove(path: Path) -> bool:
    try:
        if path.is_dir():
            discard(path)
            if path.parent == folders.packages():
                Path(f"{path}.lock").unlink(missing_ok=True)
        else:
            path.unlink()
    except OSError:
        return False
    return True
