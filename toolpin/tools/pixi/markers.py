"""The marker files that pixi keeps in an environment's `conda-meta`."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from xxhash import xxh3_64

from toolpin import console, files
from toolpin.documents.lockfile.model import Locked
from toolpin.system.network.download import local_path
from toolpin.tools.pixi.run import Pixi

_ENVIRONMENT, _FINGERPRINT = "conda-meta/pixi", "conda-meta/.pixi-environment-fingerprint"
"""While these match the lock, pixi takes the prefix as installed and checks nothing."""
_PATH = "conda-meta/pixi_env_prefix"
IS_MARKER = re.compile(
    r"CACHEDIR\.TAG|conda-meta/(?:history|pixi|pixi_env_prefix|\.[^/]+)"
).fullmatch


def moved_from(prefix: Path) -> Path | None:
    """The path at which `prefix` was installed, if it has been moved or copied since."""
    marker = prefix / _PATH
    written = os.fsdecode(marker.read_bytes()).strip() if marker.is_file() else ""
    is_moved = written and Path(written).resolve() != marker.parent.resolve()
    return Path(written).parent if is_moved else None


def remove_if_moved(prefix: Path) -> None:
    """A prefix has its own path written into its files, so a moved one must be installed again."""
    if moved_from(prefix):
        console.note("the workspace has moved, so its environment is installed again")
        renamed = prefix.with_name(f".{prefix.name}.moved")
        shutil.rmtree(renamed, ignore_errors=True)
        prefix.rename(renamed)
        shutil.rmtree(renamed)


def mark_unfinished(prefix: Path) -> None:
    """Call this before a package is put into `prefix` or taken out."""
    files.write(prefix / _PATH, os.fsencode(prefix / "conda-meta"))
    for marker in (_ENVIRONMENT, _FINGERPRINT):
        (prefix / marker).unlink(missing_ok=True)


def mark_installed(prefix: Path, locked: Locked, pixi: Pixi) -> None:
    """Leave what `pixi install` would. A release that hashes otherwise only checks once more."""
    by_name = ((name, one.sha256) for name, one in sorted(locked.conda.items()))
    places = [(one.url, one.sha256 or one.md5) for one in locked.conda.values()]
    places = [(str(local_path(url, prefix) or url), digest) for url, digest in places]
    places += ((one.location.text, None) for one in locked.pypi.values())
    description = {
        "manifest_path": str(pixi.manifest),
        "environment_name": locked.environment,
        "pixi_version": pixi.release.version,
        "environment_lock_file_hash": f"{_digest(places):x}",
    }
    files.write(prefix / "conda-meta/history", "// not relevant for pixi but for `conda run -p`")
    files.write(prefix / _FINGERPRINT, f"{_digest(by_name):016x}")
    files.write(prefix / _ENVIRONMENT, json.dumps(description, indent=2, ensure_ascii=False))


def _digest(pairs: Iterable[tuple[str, bytes | None]]) -> int:
    """As Rust hashes them: a string with an end mark, and bytes after their length."""
    digest = xxh3_64()
    for text, data in pairs:
        digest.update(os.fsencode(text) + b"\xff")
        digest.update(len(data).to_bytes(8, "little") + data if data else b"")
    return digest.intdigest()
