"""Where toolpin's own files are in a workspace and in a prefix."""

import zlib
from pathlib import Path

from toolpin import files
from toolpin.tools.caches import detached_folder
from toolpin.tools.pixi import config

UNPACKING = ".toolpin-unpacking"
"""A folder that a workspace has while `toolpin unpack` makes it."""


def state(prefix: Path) -> Path:
    """Inside the prefix, so that whatever removes an environment removes these files with it."""
    return prefix / "var" / "toolpin"


def launcher(prefix: Path) -> Path:
    """The stand-ins for the compilers, which users' commands get."""
    return state(prefix) / "launcher"


def usual_prefix(root: Path, environment: str) -> Path:
    return root / ".pixi" / "envs" / environment


def install_record(root: Path, environment: str) -> Path:
    """There is one for each thing that moves the prefix: the mount path, and pixi's settings."""
    place = [root, detached := config.detached(root)]
    if detached is True:
        place.append(detached_folder())
    name = f"{environment}.{zlib.crc32(ascii(place).encode()):08x}.json"
    return root / ".pixi" / "toolpin" / name


def install_records(root: Path, environment: str) -> list[Path]:
    return sorted((root / ".pixi" / "toolpin").glob(f"{environment}.*.json"))


def editable_note(root: Path, package: str) -> Path:
    return root / ".pixi" / "toolpin" / "editable" / f"{package}.times"


def own_folder(root: Path) -> Path:
    """Create `.pixi`, with the files by which git and package builders ignore it."""
    folder = root / ".pixi"
    if not (folder / ".gitignore").exists():
        files.write(folder / ".gitignore", "*\n!config.toml\n")
        files.write(folder / ".condapackageignore", ".pixi\n!.pixi/config.toml\n")
    return folder
