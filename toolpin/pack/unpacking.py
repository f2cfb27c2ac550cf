"""Making a workspace from a pack, with no network."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rattler import RepoDataRecord

from toolpin import __version__, console, files, folders
from toolpin.errors import ToolpinError
from toolpin.host import detect, disk_space
from toolpin.install import pypi_files
from toolpin.install.ensure import prepare
from toolpin.install.prefix import planned_prefix
from toolpin.kernels import store
from toolpin.lockfile.model import Lock, Locked
from toolpin.manifest.model import Manifest
from toolpin.pack import archive, kernels, large_files
from toolpin.pack.archive import Reader
from toolpin.pixi import cache_entries
from toolpin.pixi.package_cache import stem
from toolpin.workspace import discovery, layout
from toolpin.workspace.lock_mode import Selection

_GROWTH = 3
"""A CUDA toolchain grows 2.6 times when unpacked, and the prefix copies a few of its files."""
_NO_ROOM = "free some space, or unpack on another disk"
_STAGE = ".toolpin-unpacking"
_PLACED = "placed"
"""In the stage: the index, once every file is checked and only moving and installing remain."""


def unpack(path: Path, folder: Path) -> archive.Index:
    root = Path(os.path.realpath(folder))
    with archive.opened(path) as reader:
        index = reader.index
        if index.platform != (platform := detect.conda_platform()):
            raise ToolpinError(
                f"`{path}` is for {index.platform}, and this machine is {platform}",
                hint=f"run `toolpin pack` on a {platform} machine",
            )
        with _claimed(root, index) as stage:
            if not (stage / _PLACED).exists():
                _extract(reader, stage / "files")
                files.write(stage / _PLACED, index.encode())
            # The manifest last: without it, no command takes the folder for a workspace.
            for entry in sorted(
                (stage / "files").iterdir(), key=lambda e: e.name == index.manifest
            ):
                entry.rename(root / entry.name)
            _install(root, reader)
    return index


@contextmanager
def _claimed(root: Path, index: archive.Index) -> Iterator[Path]:
    """A stage in `root`. A failure leaves `root` as it was; after a kill the next run goes on."""
    stage = root / _STAGE
    _require_free(root, index)
    made = [one for one in (root, *root.parents) if not one.exists()]
    with files.exclusive(stage / "lock", f"unpacking into `{root}`"):
        _require_free(root, index)
        is_resumed = (stage / _PLACED).exists()
        try:
            yield stage
        except BaseException:
            if not is_resumed:  # Or the user may have worked in it since.
                _clear(root, index)
                for folder in made:
                    with suppress(OSError):
                        folder.rmdir()
            raise
    shutil.rmtree(stage, ignore_errors=True)


def _require_free(root: Path, index: archive.Index) -> None:
    placed = root / _STAGE / _PLACED
    if not root.exists() or (placed.is_file() and placed.read_bytes() == index.encode()):
        return
    if not root.is_dir() or set(os.listdir(root)) - {_STAGE} or placed.exists():
        raise ToolpinError(
            f"`{root}` exists and is not an empty folder", hint="name a new or an empty one"
        )


def _clear(root: Path, index: archive.Index) -> None:
    """Remove what this run put into `root`, and a prefix that it had to put elsewhere."""
    ours = {name.split("/")[1] for name in index.members if name.startswith("workspace/")}
    if not (root / _STAGE / _PLACED).exists():
        ours = set()
    elif (link := root / ".pixi" / "envs").is_symlink():
        shutil.rmtree(link.resolve(), ignore_errors=True)
    for path in (root / name for name in (*ours, ".pixi", _STAGE)):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _extract(reader: Reader, root: Path) -> None:
    """Lay the workspace out in `root`, with its own pixi and a cache of all that it needs."""
    shutil.rmtree(root, ignore_errors=True)
    plain = (archive.WORKSPACE, archive.PIXI, archive.KERNELS)
    unpacked = reader.size(archive.CONDA) * _GROWTH + reader.size(archive.PYPI) * (1 + _GROWTH)
    disk_space.require("unpacking", (root, sum(map(reader.size, plain)) + unpacked), hint=_NO_ROOM)
    layout.own_folder(root)
    (root / folders.CARRIED).mkdir()
    folders.use_workspace(root)
    places = (root, root / folders.CARRIED / "pixi", store.root())
    for section, place in zip(plain, places, strict=True):
        for name in reader.names(section):
            reader.extract(f"{section}/{name}", place / name)

    packed = _packed(reader, root)
    wheels = {f.path: f for locked in packed for f in pypi_files.of(locked, root) if f.is_remote}
    records = {stem(record): record for locked in packed for record in locked.conda.values()}
    total = sum(record.size or 0 for record in records.values())
    with console.progress(
        f"Checking and unpacking {len(records) + len(wheels)} packages"
    ) as report:
        for file in wheels.values():
            reader.extract(f"{archive.PYPI}/{archive.pypi_name(file)}", file.path, file.sha256)
        done = 0
        for record in records.values():
            _cache(reader, record)
            report(done := done + (record.size or 0), total or 1)


def _packed(reader: Reader, root: Path) -> list[Locked]:
    index = reader.index
    lock = Lock.read(root / "pixi.lock") if (root / index.manifest).is_file() else None
    found = [lock and lock.get(name, index.platform) for name in index.environments]
    if not found or not all(found):
        raise reader.damaged("it lacks a manifest, or a lock with its environments")
    return [locked for locked in found if locked]


def _cache(reader: Reader, record: RepoDataRecord) -> None:
    """Put a package into pixi's cache as pixi would have, once it has the hash that was locked."""
    if "/" in (name := cache_entries.archive_name(record)):
        raise reader.damaged(f"its lock has a package called `{name}`")
    file = folders.packages() / name
    reader.extract(f"{archive.CONDA}/{name}", file, cache_entries.sha256(record))
    cache_entries.place(record, file)


def _install(root: Path, reader: Reader) -> None:
    index = reader.index
    if index.toolpin != __version__ and any(index.environments.values()):
        console.note(f"toolpin {index.toolpin} packed this, so kernels may be compiled anew")
    os.chdir(root)
    manifest = Manifest.read(discovery.find_manifest())
    for locked in _packed(reader, root):
        manifest.require(name := locked.environment)
        with layout.install_lock(root):
            large_files.link_ahead(locked.conda.values(), planned_prefix(manifest, name))
        environment = prepare(Selection(name, locked=True, offline=True))
        kernels.restore(environment, index.environments[name])
