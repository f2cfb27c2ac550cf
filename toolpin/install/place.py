"""Where an environment is installed: a path at which compilers work, and that no job loses."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from toolpin import console
from toolpin.errors import ToolpinError
from toolpin.install import origin
from toolpin.tools.pixi import config
from toolpin.tools.pixi.markers import moved_from
from toolpin.tools.pixi.run import Pixi
from toolpin.workspace import layout
from toolpin.workspace.model import Workspace

_LONGEST = 200
MOUNTS = Path(".pixi", "mounts")


class Place(NamedTuple):
    prefix: Path
    pixi: Pixi
    """A pixi that installs there."""


def _suits_compilers(prefix: Path) -> bool:
    """conda's g++ and activation scripts use the prefix unquoted, and have room for 255 bytes."""
    plain = re.fullmatch(r"[\w./+@-]+", str(prefix)) is not None
    return plain and len(os.fsencode(prefix)) <= _LONGEST


def _detached(pixi: Pixi, environment: str, setting: object) -> Place:
    pixi = replace(pixi, settings={config.DETACHED: setting})
    return Place(pixi.prefix(environment), pixi)


def _place(workspace: Workspace, environment: str) -> Place:
    """A prefix has its own path written into its files, so each mount path needs one that works."""
    pixi, root = workspace.pixi(), workspace.root
    prefix = pixi.prefix(environment)
    if not (earlier := moved_from(prefix)) or not prefix.is_relative_to(root):
        return Place(prefix, pixi)
    other_root = Path(str(earlier).removesuffix(str(prefix.relative_to(root))))
    with suppress(OSError):
        if other_root.samefile(root):
            return Place(earlier, replace(pixi, manifest=other_root / pixi.manifest.name))
    if origin.may_be_in_use(prefix, earlier):
        return _detached(pixi, environment, str(root / MOUNTS))
    return Place(prefix, pixi)


def planned_prefix(workspace: Workspace, environment: str) -> Path:
    """Where `settled` would put the environment. Nothing is written."""
    if workspace.manifest_path in workspace.marked_files():  # pixi cannot read it yet.
        return layout.usual_prefix(workspace.root, environment)
    prefix, pixi = _place(workspace, environment)
    return prefix if _suits_compilers(prefix) else _detached(pixi, environment, True).prefix


def settled(workspace: Workspace, environment: str) -> Place:
    """Inside the workspace if its path allows. Else pixi is set to use its cache."""
    workspace.remove_byte_order_marks()
    place = _place(workspace, environment)
    if place.pixi.settings and not place.prefix.exists():
        console.note(
            "this folder's environment was installed by another path, and may be in use there; "
            "it stays, and this path gets one of its own"
        )
    if _suits_compilers(place.prefix):
        return place
    if place.pixi.settings:
        place = _detached(place.pixi, environment, True)
    else:
        layout.own_folder(workspace.root)
        config.set_local(workspace.root, {config.DETACHED: True})
        place = _place(workspace, environment)
    if not _suits_compilers(place.prefix):
        raise ToolpinError(
            f"compilers do not work in `{place.prefix}`: the path is too long, or contains a space "
            "or a special character",
            hint="give the workspace a plain `name` in the manifest, and point `PIXI_CACHE_DIR` "
            "at a plain path",
        )
    console.note(f"compilers do not work in this folder's path, so the prefix is `{place.prefix}`")
    return place
