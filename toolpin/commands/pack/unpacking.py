"""Making a workspace from a pack, with no network."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rattler import RepoDataRecord

from toolpin import __version__, console, files
from toolpin.commands.ensure import ensure
from toolpin.commands.pack import built_wheels
from toolpin.documents.lockfile.model import Locked
from toolpin.errors import ToolpinError
from toolpin.exchange import pack_archive
from toolpin.exchange.pack_archive import Reader
from toolpin.system import detect, disk_space
from toolpin.system.mutex import Mutex
from toolpin.tools import conda_archives
from toolpin.tools.caches import CARRIED, Caches
from toolpin.tools.package_cache import stem
from toolpin.workspace import layout, pypi_files
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace

_GROWTH = 3
"""A CUDA toolchain grows 2.6 times when unpacked, and the prefix copies a few of its files."""
_NO_ROOM = "free some space, or unpack on another disk"
_PLACED = "placed"
"""In the stage: the index, once every file is checked and only moving and installing remain."""


def unpack(path: Path, folder: Path) -> pack_archive.Index:
    root = Path(os.path.realpath(folder))
    with pack_archive.opened(path) as reader:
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
def _claimed(root: Path, index: pack_archive.Index) -> Iterator[Path]:
    """A stage in `root`. A failure leaves `root` as it was; after a kill the next run goes on."""
    stage = root / layout.UNPACKING
    _require_free(root, index)
    made = [one for one in (root, *root.parents) if not one.exists()]
    with Mutex.ARCHIVE.at(stage / "lock"):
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


def _require_free(root: Path, index: pack_archive.Index) -> None:
    placed = root / layout.UNPACKING / _PLACED
    if not root.exists() or (placed.is_file() and placed.read_bytes() == index.encode()):
        return
    if not root.is_dir() or set(os.listdir(root)) - {layout.UNPACKING} or placed.exists():
        raise ToolpinError(
            f"`{root}` exists and is not an empty folder", hint="name a new or an empty one"
        )


def _clear(root: Path, index: pack_archive.Index) -> None:
    """Remove what this run put into `root`, and a prefix that it had to put elsewhere."""
    ours = {
        name.split("/")[1]
        for name in index.members
        if name.startswith(f"{pack_archive.WORKSPACE}/")
    }
    if not (root / layout.UNPACKING / _PLACED).exists():
        ours = set()
    elif (link := root / ".pixi" / "envs").is_symlink():
        shutil.rmtree(link.resolve(), ignore_errors=True)
    for path in (root / name for name in (*ours, ".pixi", layout.UNPACKING)):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _extract(reader: Reader, root: Path) -> None:
    """Lay the workspace out in `root`, with its own pixi and a cache of all that it needs."""
    shutil.rmtree(root, ignore_errors=True)
    plain = (pack_archive.WORKSPACE, pack_archive.PIXI, pack_archive.KERNELS)
    unpacked = reader.size(pack_archive.CONDA) * _GROWTH + reader.size(pack_archive.PYPI) * (
        1 + _GROWTH
    )
    disk_space.require("unpacking", (root, sum(map(reader.size, plain)) + unpacked), hint=_NO_ROOM)
    layout.own_folder(root)
    (root / CARRIED).mkdir()
    workspace = Workspace(root / reader.index.manifest)
    places = (root, root / CARRIED / "pixi", workspace.caches.kernels)
    for section, place in zip(plain, places, strict=True):
        for name in reader.names(section):
            reader.extract(f"{section}/{name}", place / name)

    packed = _packed(reader, workspace)
    wheels = {
        f.path: f
        for locked in packed
        for f in pypi_files.with_tools(workspace, locked)
        if f.is_remote
    }
    records = {stem(record): record for locked in packed for record in locked.conda.values()}
    total = sum(record.size or 0 for record in records.values())
    with console.progress(
        f"Checking and unpacking {len(records) + len(wheels)} packages"
    ) as report:
        for file in wheels.values():
            reader.extract(
                f"{pack_archive.PYPI}/{pack_archive.pypi_name(file)}", file.path, file.sha256
            )
        done = 0
        for record in records.values():
            _cache(reader, record, workspace.caches)
            report(done := done + (record.size or 0), total or 1)


def _packed(reader: Reader, workspace: Workspace) -> list[Locked]:
    index = reader.index
    lock = workspace.lock if workspace.manifest_path.is_file() else None
    found = [lock and lock.get(name, index.platform) for name in index.environments]
    if not found or not all(found):
        raise reader.damaged("it lacks a manifest, or a lock with its environments")
    return [locked for locked in found if locked]


def _cache(reader: Reader, record: RepoDataRecord, caches: Caches) -> None:
    """Put a package into pixi's cache as pixi would have, once it has the hash that was locked."""
    file = caches.packages / (name := conda_archives.archive_name(record))
    reader.extract(f"{pack_archive.CONDA}/{name}", file, conda_archives.sha256(record))
    conda_archives.add(caches, record, file)


def _install(root: Path, reader: Reader) -> None:
    index = reader.index
    if index.toolpin != __version__ and any(index.environments.values()):
        console.note(f"toolpin {index.toolpin} packed this, so kernels may be compiled again")
    workspace = Workspace(root / index.manifest)
    for name in index.environments:
        environment = ensure(workspace, name, LockMode(locked=True, offline=True))
        built_wheels.install_recipes(environment, index.environments[name])
