"""Where an environment is installed: a path at which compilers work."""

import os
import re
from pathlib import Path

from toolpin import console
from toolpin.errors import ToolpinError
from toolpin.pixi import config
from toolpin.pixi.run import DETACHED
from toolpin.workspace import layout
from toolpin.workspace.model import Workspace

_LONGEST = 200


def _suits_compilers(prefix: Path) -> bool:
    """conda's g++ and activation scripts use the prefix unquoted, and have room for 255 bytes."""
    plain = re.fullmatch(r"[\w./+@-]+", str(prefix)) is not None
    return plain and len(os.fsencode(prefix)) <= _LONGEST


def planned_prefix(workspace: Workspace, environment: str) -> Path:
    """Where `settled_prefix` would put the environment. Nothing is written."""
    if workspace.manifest_path in workspace.marked_files():  # pixi cannot read it yet.
        return workspace.root / ".pixi" / "envs" / environment
    prefix = workspace.pixi().prefix(environment)
    return (
        prefix if _suits_compilers(prefix) else workspace.pixi().prefix(environment, detached=True)
    )


def settled_prefix(workspace: Workspace, environment: str) -> Path:
    """The prefix: inside the workspace if its path allows. Else pixi is set to use its cache."""
    workspace.remove_byte_order_marks()
    if _suits_compilers(prefix := workspace.pixi().prefix(environment)):
        return prefix
    layout.own_folder(workspace.root)
    config.set_local(workspace.root, DETACHED)
    if not _suits_compilers(prefix := workspace.pixi().prefix(environment)):
        raise ToolpinError(
            f"compilers do not work in `{prefix}`: the path is too long, or contains a space or a "
            "special character",
            hint="give the workspace a plain `name` in the manifest, and point `PIXI_CACHE_DIR` "
            "at a plain path",
        )
    console.note(f"compilers do not work in this folder's path, so the prefix is `{prefix}`")
    return prefix
