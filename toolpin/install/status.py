"""Where an environment stands, without changing anything."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolpin.activation import install_record
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.install.prefix import planned_prefix
from toolpin.install.summary import Description, describe
from toolpin.lockfile.model import Lock, unmet_wishes, with_toolchains
from toolpin.locking import commit
from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest
from toolpin.workspace import discovery


@dataclass(frozen=True)
class Status:
    manifest: Path
    prefix: Path
    installed: bool
    lock_is_current: bool
    description: Description
    unmet: ToolpinError | None

    def to_json(self) -> dict[str, Any]:
        return {
            "manifest": str(self.manifest),
            "prefix": str(self.prefix),
            "installed": self.installed,
            "lock_is_current": self.lock_is_current,
            **self.description.to_json(),
        }


def status(environment: str | None) -> Status:
    manifest = Manifest.read(discovery.find_manifest())
    name = discovery.environment_name(manifest.path, environment)
    tool_table.request(manifest, tool_table.require_owner(manifest, name))
    lock = Lock.read(manifest.lock_path)
    pairs = with_toolchains(manifest, lock) if lock else []
    parts = [locked for locked, _ in pairs if locked.environment == name]
    if not parts:
        raise ToolpinError(f"`{name}` is not locked yet", hint="run `toolpin install`")
    locked = next((one for one in parts if one.platform == detect.conda_platform()), parts[0])
    installed = install_record.load(manifest.path, name)
    chosen = describe(manifest, locked)
    return Status(
        manifest=manifest.path,
        prefix=Path(installed.prefix) if installed else planned_prefix(manifest, name),
        installed=installed is not None,
        lock_is_current=bool(installed and installed.lock_checked) or commit.is_current(manifest),
        description=chosen,
        unmet=unmet_wishes(manifest, locked, chosen.request),
    )
