"""Where toolpin's own files are in a workspace and in a prefix."""

from pathlib import Path

from toolpin import files


def state(prefix: Path) -> Path:
    """Inside the prefix, so that whatever removes an environment removes these files with it."""
    return prefix / "var" / "toolpin"


def install_record(root: Path, environment: str) -> Path:
    return root / ".pixi" / "toolpin" / f"{environment}.json"


def editable_note(root: Path, package: str) -> Path:
    return root / ".pixi" / "toolpin" / "editable" / f"{package}.json"


def own_folder(root: Path) -> Path:
    """Create `.pixi`, with a file that makes git ignore it."""
    folder = root / ".pixi"
    if not (folder / ".gitignore").exists():
        files.write(folder / ".gitignore", "*\n!config.toml\n")
    return folder
