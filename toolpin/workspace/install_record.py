"""The record of a finished install. While it is up to date, a command needs no pixi or lock."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from toolpin import __version__, files, limits, variables
from toolpin.documents.manifest import local_gpus
from toolpin.files import Stamps, stamps
from toolpin.system import cuda_toolkit, interpreter, resources
from toolpin.system.interpreter import Observed
from toolpin.toolchain import paths
from toolpin.toolchain.arch import parse_archs
from toolpin.toolchain.model import Attached, Toolchain
from toolpin.workspace import layout
from toolpin.workspace.model import Workspace

PROCESSOR = "(processor)"
"""Among the watched files, if a package is built for this kind of processor alone."""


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
    """For `--nvcc-from DIR` and `--attach`: what this machine has in their place."""
    failed: dict[str, str] = field(default_factory=dict)
    """The source packages that did not build, each with its error."""
    watched: Stamps = field(default_factory=dict)
    """The files of local packages, or of the attached environment, whose change outdates this."""
    attached: Observed | None = None
    switches: dict[str, str] = field(default_factory=dict)
    """With `attached`: the catalogue's variables, for builds that others start."""
    pixi_manifest: str = ""
    pixi_settings: dict[str, object] = field(default_factory=dict)
    """With these two, pixi finds `prefix` too."""

    @property
    def paths(self) -> paths.ToolchainPaths:
        own = paths.ToolchainPaths.in_prefix(self.prefix, self.toolchain)
        if not self.attached:
            return own
        kernels = layout.state(self.prefix) / "site-packages"
        return replace(own, python=Path(self.attached.executable), site_packages=kernels)

    def label(self, environment: str) -> str:
        return self.name + ("" if environment == "default" else f":{environment}")

    def save(self, workspace: Workspace, environment: str) -> None:
        record = self.toolchain.attached
        toolchain = {**vars(self.toolchain), "attached": record and record.to_table()}
        parts = {"toolchain": toolchain, "attached": self.attached and asdict(self.attached)}
        text = json.dumps(vars(self) | parts, indent=1, default=str)
        files.write(layout.install_record(workspace.root, environment), text)


def load(workspace: Workspace, environment: str, *, watching: bool = True) -> Installation | None:
    """The installation, if neither the two files nor the prefix's packages have changed since.

    With `watching`, the files of its local packages must be untouched too.
    """
    found = last(workspace, environment)
    if not found or (watching and _stamps_now(found.watched) != found.watched):
        return None
    with suppress(OSError):
        if found.fingerprint == fingerprint(workspace, sources(workspace), found.prefix):
            return found
    return None


def _stamps_now(watched: Stamps) -> Stamps:
    return stamps(watched) | ({PROCESSOR: resources.cpu_type()} if PROCESSOR in watched else {})


def last(workspace: Workspace, environment: str) -> Installation | None:
    """The installation that was finished last, even if it is out of date."""
    try:
        values = json.loads(layout.install_record(workspace.root, environment).read_bytes())
        archs = {key: parse_archs(values["toolchain"][key]) for key in ("archs", "torch_archs")}
        if values.get("attached"):
            values["attached"] = Observed(**values["attached"])
            values["toolchain"]["attached"] = Attached.of_table(values["toolchain"]["attached"])
        toolchain = Toolchain(**values["toolchain"] | archs)
        found = Installation(**values | {"prefix": Path(values["prefix"]), "toolchain": toolchain})
        return found if _has_own_files(found) else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _has_own_files(installed: Installation) -> bool:
    if installed.toolkit != toolkit_identity(installed.toolchain):
        return False
    trees, needed = [installed.prefix / paths.CUDA_TREE], [layout.state(installed.prefix)]
    if not installed.attached:
        trees.append((launcher := layout.launcher(installed.prefix)) / "cuda")
        needed.append(launcher / "launcher.json")
    links = paths.CUDA_LINKS if installed.toolchain.nvcc else ()
    return all(map(os.path.lexists, [*needed, *(tree / name for tree in trees for name in links)]))


def toolkit_identity(toolchain: Toolchain) -> str | None:
    named = os.environ.get(interpreter.VARIABLE) if toolchain.attached else None
    if not toolchain.nvcc_folder:
        return named
    folder = cuda_toolkit.folder_here(toolchain.nvcc_folder)
    status = os.stat(f"{folder}/bin/nvcc")
    return f"{folder} {status.st_size} {status.st_mtime_ns}{named or ''}"


def sources(workspace: Workspace) -> list[bytes]:
    return [_head(workspace.manifest_path), _head(workspace.lock_path)]


def _head(path: Path) -> bytes:
    """Of a file that is over the limit, enough to show that it has changed."""
    with path.open("rb") as file:
        return file.read(limits.FILE_BYTES + 1)


def fingerprint(workspace: Workspace, contents: list[bytes], prefix: Path) -> str:
    installed = sorted(name for name in os.listdir(prefix / "conda-meta") if name.endswith(".json"))
    gpus = local_gpus.named(workspace.root)
    digest = hashlib.sha256(
        repr((__version__, str(workspace.manifest_path), installed, gpus)).encode()
    )
    digest.update(b"debug" * variables.wants_debug())
    for content in contents:
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()
