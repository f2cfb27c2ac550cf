"""Finding a suitable pixi, or fetching one so that a user needs only Python."""

import asyncio
import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
from rattler.package.build_string import BuildString

from toolpin import console, credentials, files, folders, variables
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.manifest.draft import DEFAULT_CHANNEL
from toolpin.manifest.model import Manifest
from toolpin.network.repodata import Channels, Unsolvable, pixi_config
from toolpin.pixi.package_cache import borrow, is_cached
from toolpin.workspace.lock_mode import forbidden_offline

SERIES = "0.69"
"""The pixi whose lock format py-rattler reads, and whose messages `pixi.py` understands."""


def find_pixi(manifest: Manifest, *, offline: bool = False) -> Path:
    if named := os.environ.get("TOOLPIN_PIXI"):
        if not (found := shutil.which(named)):
            raise ToolpinError(
                f"`TOOLPIN_PIXI` names `{named}`, which is not a program",
                hint="point it at a pixi, or unset it",
            )
        return Path(found).absolute()
    if carried := folders.carried_pixi():
        return carried
    if (found := shutil.which("pixi")) and _is_suitable(found):
        return Path(found).absolute()
    return fetched_pixi(manifest, offline=offline)


def fetched_pixi(manifest: Manifest, *, offline: bool = False) -> Path:
    """toolpin's own pixi, whatever is on `PATH`. With `kept_records`, it needs no network."""
    prefix = _prefix()
    if not (prefix / ".complete").exists():
        if not kept_records() and (offline or variables.turning_on("offline")):
            raise forbidden_offline([f"pixi {SERIES}"])
        with files.exclusive(prefix.with_name(f"{prefix.name}.lock"), "fetching pixi"):
            if not (prefix / ".complete").exists():
                _fetch(prefix, manifest.channels("default"), manifest.root)
    if not records_file().exists():
        with contextlib.suppress(OSError):  # The cache may be read-only.
            _note_installed(prefix)
    return prefix / "bin" / ("pixi.exe" if os.name == "nt" else "pixi")


def records_file() -> Path:
    """The list, in the package cache's folder, of the conda packages that make up pixi.

    pixi's prefix has its own path written into it, so it is not what travels. A cache that holds
    this file and those packages gives a pixi on any machine, with no solve and no download.
    """
    return folders.pixi_cache() / "toolpin-pixi" / f"{_prefix().name}.v1.json"


def listed_records() -> list[rattler.RepoDataRecord]:
    """The packages that `records_file` lists; none if it is missing or damaged."""
    try:
        return [_record(entry) for entry in json.loads(records_file().read_bytes())]
    except Exception:  # py-rattler's errors have no common base.
        return []


def kept_records() -> list[rattler.RepoDataRecord]:
    """`listed_records`, if the cache has them all."""
    records = listed_records()
    return records if all(map(is_cached, records)) else []


def _prefix() -> Path:
    return folders.cache() / f"pixi-{SERIES}-{detect.conda_platform()}"


def _note_installed(prefix: Path) -> None:
    """Make this cache hold a pixi that was fetched through another."""
    records = [rattler.PrefixRecord.from_path(one) for one in prefix.glob("conda-meta/*.json")]
    for record in records:
        if not is_cached(record) and record.extracted_package_dir:
            borrow(Path(record.extracted_package_dir))
    _keep(records)


def _keep(records: Sequence[rattler.RepoDataRecord]) -> None:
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
    files.write(records_file(), json.dumps(entries, indent=1))


def _record(entry: dict[str, Any]) -> rattler.RepoDataRecord:
    name, url, sha256 = entry.pop("fn"), entry.pop("url"), bytes.fromhex(entry.pop("sha256"))
    build = BuildString(entry.pop("build"))
    package = rattler.PackageRecord(**entry, build=build, sha256=sha256 or None)
    return rattler.RepoDataRecord(package, name, url, url.rsplit("/", 2)[0])


def _is_suitable(program: str) -> bool:
    try:
        answer = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return re.match(rf"pixi {re.escape(SERIES)}\.".encode(), answer.stdout) is not None


def _fetch(prefix: Path, workspace_channels: Sequence[str], root: Path) -> None:
    kept = kept_records()
    with console.progress(f"{'Unpacking' if kept else 'Fetching'} pixi {SERIES}"):
        records = kept or _solve(workspace_channels, root)
        shutil.rmtree(prefix, ignore_errors=True)
        install = functools.partial(
            rattler.install,
            records,
            prefix,
            cache_dir=folders.packages(),
            client=rattler.Client.from_config(pixi_config(root)),
            show_progress=False,
        )
        if kept and variables.turning_on("offline"):
            asyncio.run(install())
        else:
            names = workspace_channels or [DEFAULT_CHANNEL]
            Channels(names, detect.conda_platform(), root).wait(install)
    _keep(records)
    (prefix / ".complete").touch()


def _solve(workspace_channels: Sequence[str], root: Path) -> list[rattler.RepoDataRecord]:
    virtual = {
        package.name.normalized: str(package.version)
        for package in (found.into_generic() for found in rattler.VirtualPackage.detect())
    }
    # A site that mirrors conda-forge under its own name may not reach the original.
    for names in (workspace_channels or [DEFAULT_CHANNEL], [DEFAULT_CHANNEL]):
        with contextlib.suppress(Unsolvable):
            return Channels(names, detect.conda_platform(), root).solve(
                [f"pixi {SERIES}.*"], virtual
            )
    raise ToolpinError(
        f"{DEFAULT_CHANNEL} has no pixi {SERIES} for this machine",
        hint="install pixi yourself, and name it in `TOOLPIN_PIXI`",
    )
