"""The record of a finished install. While it is current, a command needs no pixi and no lock."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from toolpin import __version__, files
from toolpin.workspace import layout


@dataclass(frozen=True)
class Installation:
    fingerprint: str
    lock_checked: bool
    """False after `--frozen`, which installs a lock without comparing it with the manifest."""
    name: str
    """The workspace's."""
    platform: str
    prefix: str
    pixi: str
    key: str
    toolchain: dict[str, str | None]
    archs: list[str]
    scripts: list[str]
    exports: list[list[str]]
    """The manifest's `[activation.env]` entries as `[name, value]`, in the order to apply them."""
    tasks: list[str]

    def save(self, manifest: Path, environment: str) -> None:
        files.write(layout.stamp(manifest.parent, environment), json.dumps(asdict(self), indent=1))


def load(manifest: Path, environment: str) -> Installation | None:
    """The installation, if neither the two files nor the prefix's packages have changed since."""
    try:
        found = Installation(**json.loads(layout.stamp(manifest.parent, environment).read_bytes()))
        prefix = Path(found.prefix)
        current = found.fingerprint == fingerprint(manifest, sources(manifest), prefix)
        return found if current and _is_fitted_out(found, prefix) else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _is_fitted_out(installed: Installation, prefix: Path) -> bool:
    links = layout.CUDA_LINKS if installed.toolchain["nvcc"] else ()
    has_tree = all(os.path.lexists(prefix / layout.CUDA_TREE / name) for name in links)
    return has_tree and layout.state(prefix).is_dir()


def sources(manifest: Path) -> list[bytes]:
    return [manifest.read_bytes(), manifest.with_name("pixi.lock").read_bytes()]


def fingerprint(manifest: Path, contents: list[bytes], prefix: Path) -> str:
    installed = sorted(name for name in os.listdir(prefix / "conda-meta") if name.endswith(".json"))
    digest = hashlib.sha256(repr((__version__, str(manifest), installed)).encode())
    for content in contents:
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()
