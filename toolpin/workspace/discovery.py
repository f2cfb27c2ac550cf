"""Finding the manifest that a command means."""

import os
import re
from pathlib import Path

from toolpin import files, toml

MANIFEST_VARIABLE = "PIXI_PROJECT_MANIFEST"
ENVIRONMENT_VARIABLE = "PIXI_ENVIRONMENT_NAME"


def manifest_in(folder: Path) -> Path | None:
    if (own := folder / "pixi.toml").is_file():
        return own
    shared = folder / "pyproject.toml"
    if not shared.is_file() or b"pixi" not in (data := files.read_bytes(shared)):
        return None
    if re.search(rb"(?m)^\[tool\.pixi\b", data):
        return shared
    tools = toml.read(shared).get("tool")
    return shared if isinstance(tools, dict) and tools.get("pixi") else None


def manifest_above(folder: Path) -> Path | None:
    return next(filter(None, map(manifest_in, (folder, *folder.parents))), None)


def active_manifest() -> Path | None:
    """The manifest of the environment that this process runs in, if any."""
    path = Path(os.environ.get(MANIFEST_VARIABLE, ""))
    return path if path.is_file() else None
