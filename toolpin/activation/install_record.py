"""The record of a finished install. While it is up to date, a command needs no pixi or lock."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from toolpin import __version__, files
from toolpin.host import cuda_toolkit
from toolpin.toolchain import paths
from toolpin.toolchain.arch import parse_archs
from toolpin.toolchain.model import Toolchain
from toolpin.workspace import layout
from toolpin.workspace.model import Workspace

Stamps = dict[str, str]
"""For each path, its time and size."""


@dataclass(frozen=True)
class Installation:
    fingerprint: str
    lock_checked: bool
    """False after `--frozen`, which installs a lock without comparing it with the manifest."""
    name: str
    """The workspace's."""
    platform: str
    prefix: Path
    pixi: str
    key: str
    """Changes with any package of the toolchain and with the architectures; not with the path."""
    toolchain: Toolchain
    scripts: list[str]
    exports: list[list[str]]
    """The manifest's `[activation.env]` entries as `[name, value]`, in the order to apply them."""
    tasks: list[str]
    toolkit: str | None = None
    """For `--nvcc-from DIR`, which folder and which nvcc in it this machine was checked with."""
    failed: dict[str, str] = field(default_factory=dict)
    """The source packages that did not build, each with its error."""
    watched: Stamps = field(default_factory=dict)
    """The files of local packages, whose edit calls for a new build."""

    def save(self, workspace: Workspace, environment: str) -> None:
        text = json.dumps({**vars(self), "toolchain": vars(self.toolchain)}, indent=1, default=str)
        files.write(layout.install_record(workspace.root, environment), text)


def load(workspace: Workspace, environment: str) -> Installation | None:
    """The installation, if neither the two files nor the prefix's packages have changed since."""
    try:
        values = json.loads(layout.install_record(workspace.root, environment).read_bytes())
        archs = {key: parse_archs(values["toolchain"][key]) for key in ("archs", "torch_archs")}
        toolchain = Toolchain(**values["toolchain"] | archs)
        found = Installation(**values | {"prefix": Path(values["prefix"]), "toolchain": toolchain})
        is_same = found.fingerprint == fingerprint(workspace, sources(workspace), found.prefix)
        is_same = is_same and stamps(found.watched) == found.watched
        return found if is_same and _has_own_files(found) else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def stamps(paths: Iterable[str | Path]) -> Stamps:
    def stamp(path: str | Path) -> str:
        try:
            status = os.stat(path)
        except OSError:
            return ""
        return f"{status.st_mtime_ns} {status.st_size}"

    return {str(path): stamp(path) for path in paths}


def _has_own_files(installed: Installation) -> bool:
    if installed.toolkit != toolkit_identity(installed.toolchain):
        return False
    links = paths.CUDA_LINKS if installed.toolchain.nvcc else ()
    has_tree = all(os.path.lexists(installed.prefix / paths.CUDA_TREE / name) for name in links)
    return has_tree and layout.state(installed.prefix).is_dir()


def toolkit_identity(toolchain: Toolchain) -> str | None:
    if not toolchain.nvcc_folder:
        return None
    folder = cuda_toolkit.folder_here(toolchain.nvcc_folder)
    status = os.stat(f"{folder}/bin/nvcc")
    return f"{folder} {status.st_size} {status.st_mtime_ns}"


def sources(workspace: Workspace) -> list[bytes]:
    return [workspace.manifest_path.read_bytes(), workspace.lock_path.read_bytes()]


def fingerprint(workspace: Workspace, contents: list[bytes], prefix: Path) -> str:
    installed = sorted(name for name in os.listdir(prefix / "conda-meta") if name.endswith(".json"))
    digest = hashlib.sha256(repr((__version__, str(workspace.manifest_path), installed)).encode())
    for content in contents:
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()
