"""The state of an environment. Nothing in the workspace is changed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolpin.activation import install_record
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.install.prefix import planned_prefix
from toolpin.install.summary import Description, describe
from toolpin.lockfile.check import request_mismatch, with_toolchains
from toolpin.locking import pixi_lock
from toolpin.manifest import tool_table
from toolpin.workspace.model import Workspace


@dataclass(frozen=True)
class Status:
    manifest: Path
    prefix: Path
    installed: bool
    lock_is_current: bool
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
    return Status(
        manifest=manifest.path,
        prefix=installed.prefix if installed else planned_prefix(workspace, name),
        installed=installed is not None,
        lock_is_current=bool(installed and installed.lock_checked)
        or pixi_lock.is_up_to_date(workspace),
        description=chosen,
        mismatch=request_mismatch(manifest, locked, chosen.request),
    )
