"""Fetching the pixi that the tests run, or finding another where the user needs that."""

import contextlib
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
from toolpin.documents.manifest.model import DEFAULT_CHANNEL
from toolpin.errors import ToolpinError
from toolpin.system import detect, process
from toolpin.system.mutex import Mutex
from toolpin.system.network.connection import Connection, forbidden_offline
from toolpin.system.network.repodata import Channels, Records, Unsolvable
from toolpin.toolchain.versions import minor, release, satisfies
from toolpin.tools import conda_archives
from toolpin.tools.caches import CARRIED, Caches
from toolpin.tools.package_cache import is_cached, link_from
from toolpin.tools.pixi.releases import KNOWN, TESTED, Need, Release

_PROGRAM = Path("bin", "pixi")
_LISTS = "toolpin-pixi"


class Unsuitable(ToolpinError):
    """The manifest needs a pixi that toolpin does not have."""

    def __init__(self, need: Need, obstacle: str) -> None:
        super().__init__(
            f"{need.why or f'toolpin runs pixi {TESTED}'}, and {obstacle}",
            hint="install such a pixi, and name it in `TOOLPIN_PIXI`",
        )


def find_pixi(
    need: Need,
    caches: Caches,
    connect: Callable[[], Connection],
    channels: Sequence[str],
    *,
    offline: bool,
) -> tuple[Path, Release]:
    """The pixi to run. If it is not at hand, it is fetched from the channels."""
    if program := _chosen(caches):
        version = _version(program) or TESTED
        if not need.allows(version):
            raise Unsuitable(need, f"the pixi that toolpin runs, `{program}`, is {version}")
    else:
        is_offline = offline or bool(variables.turning_on("offline"))
        program, version = _best(need, caches, connect, channels, offline=is_offline)
    if not satisfies(version, KNOWN):
        console.warn(f"this toolpin does not know pixi {version}, and may not read what it writes")
    return program, Release(version)


def _best(
    need: Need,
    caches: Caches,
    connect: Callable[[], Connection],
    channels: Sequence[str],
    *,
    offline: bool,
) -> tuple[Path, str]:
    at_hand = {_fetched_version(one.parent): one.parent / _PROGRAM for one in _fetched()}
    if not need.allows(TESTED) and (found := shutil.which("pixi")):
        at_hand[_version(Path(found)) or "0"] = Path(found).absolute()
    for spec in need.choices:
        if suitable := [one for one in at_hand if satisfies(one, spec)]:
            program = at_hand[version := max(suitable, key=release)]
            is_listed = _records_file(caches, version).exists()
            if program.parents[1] == _prefix(version) and not is_listed:
                with contextlib.suppress(OSError):  # The cache may be read-only.
                    _note_installed(version, caches)
            return program, version
        records = _cached_records(spec, caches)
        if not records and not offline:
            for folder in (folders.cache(), caches.repodata):
                folder.mkdir(parents=True, exist_ok=True)  # Its error names the setting to change.
            records = _solve(spec, channels or [DEFAULT_CHANNEL], connect())
        if records:
            return _installed(records, caches, connect()) / _PROGRAM, _version_in(records)
    if not offline:
        raise Unsuitable(need, f"{DEFAULT_CHANNEL} offers toolpin no such pixi for this machine")
    if need.why:
        raise Unsuitable(need, "toolpin has no such pixi, and may not use the network")
    error = forbidden_offline([f"pixi {TESTED}"])
    error.hint = f"{error.hint}, or name a pixi of your own in `TOOLPIN_PIXI`"
    raise error


def _chosen(caches: Caches) -> Path | None:
    """The pixi that the user has named, or that came with an unpacked workspace."""
    if named := os.environ.get("TOOLPIN_PIXI"):
        if not (found := shutil.which(named)):
            raise ToolpinError(
                f"`TOOLPIN_PIXI` names `{named}`, which is not a program",
                hint="point it at a pixi, or unset it",
            )
        return Path(found).absolute()
    carried = caches.carried and caches.carried / "pixi" / "bin" / "pixi"
    return carried if carried and carried.is_file() else None


def _version(program: Path) -> str | None:
    try:
        answer = process.capture([program, "--version"], timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(rb"pixi (\d+(?:\.\d+)+)", answer.stdout)
    return found[1].decode() if found else None


def _prefix(version: str) -> Path:
    return folders.cache() / f"pixi-{minor(version)}-{detect.conda_platform()}"


def _fetched() -> list[Path]:
    """The file that marks each fetched pixi as whole."""
    return sorted(folders.cache().glob(f"pixi-*-{detect.conda_platform()}/.complete"))


def _fetched_version(prefix: Path) -> str:
    records = prefix.glob("conda-meta/pixi-[0-9]*.json")
    return next((one.name.split("-")[1] for one in records), "0")


def _records_file(caches: Caches, version: str) -> Path:
    """The list, in the package cache's folder, of the conda packages that make up pixi.

    pixi's prefix has its own path written into it, so it cannot be copied. A cache that contains
    this file and those packages gives a pixi on any machine, with no solve and no download.
    """
    return caches.root / _LISTS / f"{_prefix(version).name}.v1.json"


def listed_records(caches: Caches) -> list[Records]:
    """The packages of each pixi that the cache lists, unless that list is damaged."""
    found = []
    for path in (caches.root / _LISTS).glob(f"pixi-*-{detect.conda_platform()}.v1.json"):
        with contextlib.suppress(Exception):  # py-rattler's errors have no common base.
            found.append([_record(entry) for entry in json.loads(path.read_bytes())])
    return found


def _version_in(records: Sequence[rattler.RepoDataRecord]) -> str:
    return next((str(one.version) for one in records if one.name.normalized == "pixi"), "0")


def _cached_records(spec: str, caches: Caches) -> Records:
    """Those of the newest suitable pixi of which the cache has every package."""
    suitable = (
        records
        for records in listed_records(caches)
        if satisfies(_version_in(records), spec) and all(is_cached(caches, one) for one in records)
    )
    return max(suitable, key=lambda records: release(_version_in(records)), default=[])


def _note_installed(version: str, caches: Caches) -> None:
    """Add to this cache the packages of a pixi that was fetched through another cache."""
    paths = _prefix(version).glob("conda-meta/*.json")
    records = [rattler.PrefixRecord.from_path(one) for one in paths]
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
    files.write(_records_file(caches, _version_in(records)), json.dumps(entries, indent=1))


def _record(entry: dict[str, Any]) -> rattler.RepoDataRecord:
    name, url, sha256 = entry.pop("fn"), entry.pop("url"), bytes.fromhex(entry.pop("sha256"))
    build = BuildString(entry.pop("build"))
    package = rattler.PackageRecord(**entry, build=build, sha256=sha256 or None)
    return rattler.RepoDataRecord(package, name, url, url.rsplit("/", 2)[0])


def _installed(records: Records, caches: Caches, connection: Connection) -> Path:
    """Install a pixi, and return its prefix."""
    prefix = _prefix(version := _version_in(records))
    with Mutex.FETCH_PIXI.at(prefix.with_name(f"{prefix.name}.lock")):
        if not (prefix / ".complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
        elif _fetched_version(prefix) == version:
            return prefix
        if absent := [one for one in records if not is_cached(caches, one)]:
            conda_archives.cache(caches, connection, absent, f"Fetching pixi {minor(version)}")
        with console.progress(f"Unpacking pixi {minor(version)}"):
            conda_archives.link(caches, connection, records, prefix)
        _keep(records, caches)
        (prefix / ".complete").touch()
    return prefix


def _solve(spec: str, channels: Sequence[str], connection: Connection) -> Records:
    virtual = {
        package.name.normalized: str(package.version)
        for package in (found.into_generic() for found in rattler.VirtualPackage.detect())
    }
    # A site that mirrors conda-forge under its own name may not reach the original.
    for names in (channels, [DEFAULT_CHANNEL]):
        with contextlib.suppress(Unsolvable):
            return Channels(names, detect.conda_platform(), connection).solve(
                [f"pixi {spec}"], virtual
            )
    return []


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
