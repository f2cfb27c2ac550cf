"""Finding a suitable pixi, or fetching one so that a user needs only Python."""

import asyncio
import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import rattler
from rattler.package.build_string import BuildString

from toolpin import console, credentials, files, folders, variables
from toolpin.errors import ToolpinError
from toolpin.host import detect, process
from toolpin.manifest.model import DEFAULT_CHANNEL
from toolpin.mutex import Mutex
from toolpin.network.connection import Connection, forbidden_offline
from toolpin.network.repodata import Channels, Unsolvable
from toolpin.pixi.caches import CARRIED, Caches
from toolpin.pixi.package_cache import is_cached, link_from

SERIES = "0.69"
"""The pixi whose lock format py-rattler reads, and whose messages `messages.py` understands."""


def find_pixi(
    caches: Caches, connect: Callable[[], Connection], channels: Sequence[str], *, offline: bool
) -> Path:
    """The pixi to run. If none suits, it is fetched from `channels` or from conda-forge."""
    if named := os.environ.get("TOOLPIN_PIXI"):
        if not (found := shutil.which(named)):
            raise ToolpinError(
                f"`TOOLPIN_PIXI` names `{named}`, which is not a program",
                hint="point it at a pixi, or unset it",
            )
        return Path(found).absolute()
    if caches.carried and (carried := caches.carried / "pixi" / "bin" / "pixi").is_file():
        return carried
    if (found := shutil.which("pixi")) and _is_suitable(found):
        return Path(found).absolute()
    prefix = _prefix()
    if not (prefix / ".complete").exists():
        if not _cached_records(caches) and (offline or variables.turning_on("offline")):
            raise forbidden_offline([f"pixi {SERIES}"])
        with Mutex.FETCH_PIXI.at(prefix.with_name(f"{prefix.name}.lock")):
            if not (prefix / ".complete").exists():
                _fetch(prefix, channels or [DEFAULT_CHANNEL], caches, connect())
    if not _records_file(caches).exists():
        with contextlib.suppress(OSError):  # The cache may be read-only.
            _note_installed(prefix, caches)
    return prefix / "bin" / ("pixi.exe" if os.name == "nt" else "pixi")


def _records_file(caches: Caches) -> Path:
    """The list, in the package cache's folder, of the conda packages that make up pixi.

    pixi's prefix has its own path written into it, so it cannot be copied. A cache that contains
    this file and those packages gives a pixi on any machine, with no solve and no download.
    """
    return caches.root / "toolpin-pixi" / f"{_prefix().name}.v1.json"


def listed_records(caches: Caches) -> list[rattler.RepoDataRecord]:
    """The packages that `_records_file` lists; none if it is missing or damaged."""
    try:
        return [_record(entry) for entry in json.loads(_records_file(caches).read_bytes())]
    except Exception:  # py-rattler's errors have no common base.
        return []


def _cached_records(caches: Caches) -> list[rattler.RepoDataRecord]:
    """`listed_records`, if the cache has them all."""
    records = listed_records(caches)
    return records if all(is_cached(caches, one) for one in records) else []


def _prefix() -> Path:
    return folders.cache() / f"pixi-{SERIES}-{detect.conda_platform()}"


def _note_installed(prefix: Path, caches: Caches) -> None:
    """Add to this cache the packages of a pixi that was fetched through another cache."""
    records = [rattler.PrefixRecord.from_path(one) for one in prefix.glob("conda-meta/*.json")]
    for record in records:
        if not is_cached(caches, record) and record.extracted_package_dir:
            link_from(caches, Path(record.extracted_package_dir))
    _keep(records, caches)


def _keep(records: Sequence[rattler.RepoDataRecord], caches: Caches) -> None:
    entries = [
        {
            "name": record.name.normalized,
            "version": str(record.version),
            "build": str(record.build),
            "build_number": record.build_number,
            "subdir": record.subdir,
            "depends": record.depends,
            "size": record.size,
            "sha256": (record.sha256 or b"").hex(),
            "fn": record.file_name,
            "url": credentials.public(record.url),
        }
        for record in sorted(records, key=lambda record: record.name.normalized)
    ]
    files.write(_records_file(caches), json.dumps(entries, indent=1))


def _record(entry: dict[str, Any]) -> rattler.RepoDataRecord:
    name, url, sha256 = entry.pop("fn"), entry.pop("url"), bytes.fromhex(entry.pop("sha256"))
    build = BuildString(entry.pop("build"))
    package = rattler.PackageRecord(**entry, build=build, sha256=sha256 or None)
    return rattler.RepoDataRecord(package, name, url, url.rsplit("/", 2)[0])


def _is_suitable(program: str) -> bool:
    try:
        answer = process.capture([program, "--version"], timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return re.match(rf"pixi {re.escape(SERIES)}\.".encode(), answer.stdout) is not None


def _fetch(prefix: Path, channels: Sequence[str], caches: Caches, connection: Connection) -> None:
    kept = _cached_records(caches)
    with console.progress(f"{'Unpacking' if kept else 'Fetching'} pixi {SERIES}"):
        records = kept or _solve(channels, connection)
        shutil.rmtree(prefix, ignore_errors=True)
        install = functools.partial(
            rattler.install,
            records,
            prefix,
            cache_dir=caches.packages,
            client=rattler.Client.from_config(connection.config),
            show_progress=False,
        )
        if kept and variables.turning_on("offline"):
            asyncio.run(install())
        else:
            Channels(channels, detect.conda_platform(), connection).wait(install)
    _keep(records, caches)
    (prefix / ".complete").touch()


def _solve(channels: Sequence[str], connection: Connection) -> list[rattler.RepoDataRecord]:
    virtual = {
        package.name.normalized: str(package.version)
        for package in (found.into_generic() for found in rattler.VirtualPackage.detect())
    }
    # A site that mirrors conda-forge under its own name may not reach the original.
    for names in (channels, [DEFAULT_CHANNEL]):
        with contextlib.suppress(Unsolvable):
            return Channels(names, detect.conda_platform(), connection).solve(
                [f"pixi {SERIES}.*"], virtual
            )
    raise ToolpinError(
        f"{DEFAULT_CHANNEL} has no pixi {SERIES} for this machine",
        hint="install pixi yourself, and name it in `TOOLPIN_PIXI`",
    )


_LIBRARY = re.compile(r"^\s*(\S+) => (/.*) \(0x", re.MULTILINE)


def files_of(pixi: Path) -> dict[str, Path]:
    """The program, and the libraries that conda's build of it finds in the `lib` beside it."""
    program = pixi.resolve()
    with program.open("rb") as file:
        is_binary = file.read(4) == b"\x7fELF"
    if not is_binary or (program.parent / "trampoline_configuration" / "pixi.json").exists():
        raise ToolpinError(
            f"`{pixi}` only starts a pixi that is elsewhere, so it cannot be packed",
            hint="name the program itself in `TOOLPIN_PIXI`",
        )
    found = {"bin/pixi": program}
    prefix = program.parents[1] if program.parent.name == "bin" else program.parent
    if (prefix / "conda-meta").is_dir() or prefix.parent.match(str(CARRIED)):
        # This is what `ldd` does: the loader lists the libraries and runs nothing.
        listing = process.capture([program, "--version"], env={"LD_TRACE_LOADED_OBJECTS": "1"})
        for name, place in _LIBRARY.findall(listing.stdout.decode(errors="surrogateescape")):
            if (library := Path(place).resolve()).is_relative_to(prefix):
                found[f"lib/{name}"] = library
    return found
