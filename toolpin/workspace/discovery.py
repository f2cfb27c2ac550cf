"""Which workspace and environment a command means."""

import os
import re
from pathlib import Path

from toolpin import files, folders
from toolpin.errors import ToolpinError

MANIFEST_VARIABLE = "PIXI_PROJECT_MANIFEST"
ENVIRONMENT_VARIABLE = "PIXI_ENVIRONMENT_NAME"


def manifest_in(folder: Path) -> Path | None:
    if (own := folder / "pixi.toml").is_file():
        return own
    shared = folder / "pyproject.toml"
    if not shared.is_file() or "pixi" not in (text := files.read_text(shared)):
        return None
    if re.search(r"^\[tool\.pixi\b", text, re.MULTILINE):
        return shared
    from toolpin.manifest.model import Manifest

    return shared if Manifest(shared, text).pixi else None


def manifest_above(folder: Path) -> Path | None:
    return next(filter(None, map(manifest_in, (folder, *folder.parents))), None)


def find_manifest() -> Path:
    """The nearest manifest from here upwards, else that of the environment that is active."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise ToolpinError("the current folder no longer exists", hint="`cd` elsewhere") from None
    if (found := manifest_above(here) or Path(os.environ.get(MANIFEST_VARIABLE, ""))).is_file():
        folders.use_workspace(found.parent)
        return found
    raise ToolpinError(
        f"there is no workspace here: no `pixi.toml` in `{here}` or above it",
        hint="run `toolpin init` to make one",
    )


def environment_name(manifest: Path, asked: str | None) -> str:
    """The one asked for, else the active one if it belongs to this workspace."""
    if asked is None and os.environ.get(MANIFEST_VARIABLE) == str(manifest):
        return os.environ.get(ENVIRONMENT_VARIABLE) or "default"
    return "default" if asked is None else asked


def is_active(manifest: Path, environment: str) -> bool:
    active = os.environ.get(MANIFEST_VARIABLE), os.environ.get(ENVIRONMENT_VARIABLE)
    return active == (str(manifest), environment)
