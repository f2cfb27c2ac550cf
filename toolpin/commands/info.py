"""A locked environment in words and in JSON: what `init` and `info` print. Nothing is written."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from toolpin import console
from toolpin.documents.lockfile.check import (
    local_toolchain,
    request_mismatch,
    toolchain_of,
    with_toolchains,
)
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import local_gpus, tool_table
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.install import attached
from toolpin.install.place import planned_prefix
from toolpin.lock import pixi_lock
from toolpin.system import detect
from toolpin.toolchain import facts, rules
from toolpin.toolchain.arch import arch_list
from toolpin.toolchain.model import TITLES, Target, Toolchain
from toolpin.toolchain.request import Request
from toolpin.toolchain.versions import minor
from toolpin.tools.pixi.binary import Unsuitable
from toolpin.workspace import install_record, layout
from toolpin.workspace.model import Workspace


@dataclass(frozen=True)
class Description:
    locked: Locked
    toolchain: Toolchain
    request: Request
    why: dict[str, list[str]]

    @property
    def target(self) -> Target:
        return self.request.target(self.locked.platform)

    @property
    def findings(self) -> list[rules.Finding]:
        return rules.check(self.toolchain, self.target)

    def target_lines(self) -> str:
        lines = [f"Target: {self.locked.platform} with glibc {self.target.glibc} or later"]
        if cuda := self.toolchain.torch_cuda:
            names = f" ({', '.join(self.request.gpu)})" if self.request.gpu else ""
            if local_gpus.archs() == self.toolchain.archs:
                names = f" (from `{local_gpus.VARIABLE}`)"
            driver = self.request.driver or f"{facts.driver_floor(cuda)} or later"
            lines.append(f"GPUs: {arch_list(self.toolchain.archs)}{names} with driver {driver}")
        return console.wrap(console.printable("\n".join([*lines, "Toolchain:"])))

    def table(self, *, reasons: bool) -> str:
        """One row for each part; with `reasons`, why it was chosen is shown under it."""
        rows = []
        for part, title in TITLES.items():
            if not (version := self.toolchain.shown(part)):
                continue
            rows.append(f"  {title:<8} {version}")
            if reasons:
                rows += (console.wrap(line, " " * 11, " " * 13) for line in self.why[part])
        return console.printable("\n".join(rows))

    def to_json(self) -> dict[str, Any]:
        return {
            "environment": self.locked.environment,
            "platform": self.locked.platform,
            "toolchain": self.toolchain.to_json(),
            "target": {"glibc": self.target.glibc, "driver": self.target.driver},
            "request": self.request.to_table(),
            "why": self.why,
            "packages": len(self.locked.conda) + len(self.locked.pypi),
            "download_bytes": self.locked.size,
        }


def describe(manifest: Manifest, locked: Locked) -> Description:
    owner = tool_table.require_owner(manifest, locked.environment)
    toolchain = toolchain_of(manifest, locked)
    recorded = tool_table.reasons(manifest, owner, locked.platform)
    why = {}
    for part in TITLES:
        if version := getattr(toolchain, part):
            # Only the series of Python is pinned, so its patch release can move.
            wanted = f"python {minor(version)}." if part == "python" else f"{part} {version}."
            key = next((key for key in recorded if f"{key}.".startswith(wanted)), None)
            why[part] = manifest.strings(recorded, key) if key else ["pinned by hand"]
    return Description(locked, toolchain, tool_table.request(manifest, owner), why)


@dataclass(frozen=True)
class Status:
    manifest: Path
    prefix: Path
    installed: bool
    lock_is_current: bool | None
    """`None` if no pixi is at hand that could tell."""
    description: Description
    mismatch: ToolpinError | None

    def to_json(self) -> dict[str, Any]:
        return {
            "manifest": str(self.manifest),
            "prefix": str(self.prefix),
            "installed": self.installed,
            "lock_is_current": self.lock_is_current,
            **self.description.to_json(),
        }


def status(workspace: Workspace, environment: str | None) -> Status:
    manifest, name = workspace.manifest, workspace.environment_name(environment)
    tool_table.request(manifest, tool_table.require_owner(manifest, name))
    lock = workspace.lock
    pairs = with_toolchains(manifest, lock) if lock else []
    parts = [locked for locked, _ in pairs if locked.environment == name]
    if not parts:
        raise ToolpinError(f"`{name}` is not locked yet", hint="run `toolpin install`")
    locked = next((one for one in parts if one.platform == detect.conda_platform()), parts[0])
    installed = install_record.load(workspace, name)
    chosen = describe(manifest, locked)
    shown = replace(chosen, toolchain=local_toolchain(manifest, locked))
    try:
        prefix = installed.prefix if installed else planned_prefix(workspace, name)
        is_checked = bool(installed and installed.lock_checked)
        is_current: bool | None = is_checked or pixi_lock.is_up_to_date(workspace)
    except Unsuitable as error:
        console.warn(f"{error.message}; {error.hint}")
        prefix, is_current = layout.usual_prefix(workspace.root, name), None
    return Status(
        manifest=manifest.path,
        prefix=prefix,
        installed=installed is not None,
        lock_is_current=is_current,
        description=shown,
        mismatch=request_mismatch(manifest, locked, chosen.request)
        or _attached_change(manifest, name, chosen.toolchain),
    )


def _attached_change(
    manifest: Manifest, environment: str, toolchain: Toolchain
) -> ToolpinError | None:
    try:
        if toolchain.attached:
            attached.require(manifest, environment, toolchain)
    except ToolpinError as error:
        return error
    return None
