"""The steps that make an image of a workspace, in the order in which their inputs change."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from toolpin import console, credentials
from toolpin.documents.lockfile.check import require_valid, toolchain_of
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import tool_table
from toolpin.errors import ToolpinError
from toolpin.exchange import own_source, used_ops, used_recipes, workspace_files
from toolpin.lock import pixi_lock
from toolpin.toolchain.model import Toolchain
from toolpin.workspace.model import Workspace

BASE = "debian:13-slim"
ROOT = "/workspace"
SOURCE = "/opt/toolpin/source"
ACTIVATION = "/etc/profile.d/toolpin.sh"
VARIABLES = {"TOOLPIN_CACHE_DIR": "/opt/toolpin/cache"}
CCACHE = f"{VARIABLES['TOOLPIN_CACHE_DIR']}/ccache"
"""It serves the build, and stays out of the image."""
SYSTEM = [
    "apt-get update",
    "apt-get install --yes --no-install-recommends ca-certificates git python3 python3-venv",
    "rm -rf /var/lib/apt/lists/*",
]
_PACKAGES = "/tmp/toolpin-packages"
is_plain = re.compile(r"[\w.+@][\w ./+@-]*").fullmatch
"""Whether both formats take a path as it is."""


@dataclass(frozen=True)
class Step:
    comment: list[str]
    paths: list[str]
    """What it needs of the workspace, from its root."""
    commands: list[str]
    compiles: bool = True


@dataclass(frozen=True)
class Plan:
    locked: Locked
    toolchain: Toolchain
    spec: str | None
    """Where toolpin comes from, as pip takes it."""
    source: str | None
    """That, if it is a path in the workspace."""
    steps: list[Step]
    with_code: list[str]
    """The commands that need all the project's code: they build its first-use extensions."""
    links_at_first_use: bool
    built_folders: list[str]
    """Those of local packages."""
    root: Path
    selection: workspace_files.Selection
    needed: list[Path]
    """The files of the steps' paths, and of toolpin's source."""

    @property
    def source_in_image(self) -> str:
        return f"{SOURCE}/{Path(self.source).name}" if self.source else ""

    def install_toolpin(self, unknown: str) -> list[str]:
        """`unknown` is the shell's word for a source that the build must be given."""
        spec = shlex.quote(self.source_in_image or self.spec) if self.spec else unknown
        return [
            "python3 -m venv /opt/toolpin/venv",
            f"/opt/toolpin/venv/bin/pip install --no-cache-dir -- {spec}",
            "ln -s /opt/toolpin/venv/bin/toolpin /usr/local/bin/toolpin",
        ]


def plan(workspace: Workspace, locked: Locked, spec: str | None, *, frozen: bool) -> Plan:
    manifest, lock, name = workspace.manifest, workspace.require_lock(), locked.environment
    toolchain = toolchain_of(manifest, locked)
    _require_portable(locked, toolchain)
    require_valid(manifest, lock, only=name)
    if not frozen:
        pixi_lock.require_up_to_date(workspace)
    spec = own_source.chosen(spec, manifest.root)
    if not spec:
        console.note(
            "an image cannot reach the place that this toolpin came from: pass a git URL or a "
            "wheel in the workspace with `--toolpin`, or build with `--build-arg TOOLPIN_SPEC=URL`"
        )
    else:
        require_writable(spec)

    def relative(paths: Iterable[Path]) -> list[str]:
        return sorted({require_plain(path.relative_to(manifest.root).as_posix()) for path in paths})

    source = None
    if spec and "://" not in spec:
        [source] = relative([workspace_files.require_inside(f"`{spec}`", spec, manifest.root)])
    local = list(workspace_files.local_packages(manifest, lock))
    first = [*workspace_files.essentials(manifest, [locked]), *filter(Path.is_file, local)]
    _require_no_secrets(workspace)
    selection = workspace_files.Selection(manifest)
    selection.require_shareable_scripts([locked])
    folders = relative(filter(Path.is_dir, local))
    recipes = relative(workspace_files.recipes(manifest.root))
    flag, mode = tool_table.environment_flag(name), "--frozen" if frozen else "--locked"

    def toolpin(*words: str) -> list[str]:
        """The packages' cache would only double the size of the image."""
        command = shlex.join(["toolpin", *words, *flag])
        return [f"PIXI_CACHE_DIR={_PACKAGES} {command}", f"rm -rf {_PACKAGES}"]

    install = (
        toolpin("install", "--frozen", "--skip-local") if folders else toolpin("install", mode)
    )
    steps = [Step(["The locked packages. Extensions are compiled here."], relative(first), install)]
    if folders:
        steps.append(Step(["The workspace's own packages."], folders, toolpin("install", mode)))
    hook = shlex.join(["toolpin", "shell-hook", "--frozen", "--for-image", *flag])
    activate = [f"{hook} > {ACTIVATION}", f"echo '. {ACTIVATION}' >> /etc/bash.bashrc"]
    steps.append(
        Step(["An activation for any user, also in a read-only image."], [], activate, False)
    )
    ahead = used_ops.of(manifest, locked, toolchain)
    if words := [op.name for op in ahead if not used_ops.is_projects(op)]:
        comment = [
            "What the locked packages would compile at first use. Drop those you do not use."
        ]
        steps.append(Step(comment, [], toolpin("build", "--frozen", *words)))
    used = used_recipes.of(
        manifest.root, toolchain, has_extensions=bool(locked.source_packages or ahead)
    )
    building = shlex.join(["toolpin", "build", "--frozen", *flag])
    comment = used_recipes.comment(manifest.root, used, building)
    steps.append(Step(comment, recipes, toolpin("build", "--frozen", *used) if used else []))
    places = [*(path for step in steps for path in step.paths), *filter(None, [source])]
    needed = selection.files([manifest.root / path for path in places])
    own = [op.name for op in ahead if used_ops.is_projects(op)]
    with_code = toolpin("build", "--frozen", *own) if own else []
    return Plan(
        locked,
        toolchain,
        spec,
        source,
        steps,
        with_code,
        bool(ahead),
        folders,
        manifest.root,
        selection,
        needed,
    )


def _require_no_secrets(workspace: Workspace) -> None:
    """The image gets the manifest and the lock as they are."""
    workspace_files.require_shareable_manifest(workspace.manifest, workspace.manifest.text)
    text, uses_keyring = workspace.require_lock().text, workspace.connection.uses_keyring
    if url := credentials.first_in_lock(text, uses_keyring=uses_keyring):
        raise ToolpinError(
            f"the credentials in `{url}` would be copied into the image with `pixi.lock`",
            hint="take them out of the manifest and the lock, and keep them in `~/.netrc`",
        )


def _require_portable(locked: Locked, toolchain: Toolchain) -> None:
    if toolchain.attached or toolchain.nvcc_folder:
        part, flag = ("torch", "pypi") if toolchain.attached else ("nvcc", "CHANNEL")
        raise ToolpinError(
            f"the {part} of `{locked.environment}` is not in the lock, so an image cannot get it",
            hint=f"lock it too, with `toolpin init --{part}-from {flag}`",
        )
    if any(record.url.startswith("file:") for record in locked.conda.values()):
        console.warn("the lock names a folder of this machine as a channel; the build must see it")


def require_plain(path: str) -> str:
    if not is_plain(path):
        raise _unwritable(path)
    return path


def require_writable(text: str) -> str:
    """For a text that goes into a command in quotes."""
    if re.search(r"[\x00-\x1f]|\{\{|<<", text):
        raise _unwritable(text)
    return text


def _unwritable(text: str) -> ToolpinError:
    return ToolpinError(
        f"a container's build would read special characters in `{text}`", hint="rename it"
    )
