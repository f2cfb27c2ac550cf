"""Where toolpin's files go inside a workspace."""

from contextlib import AbstractContextManager
from pathlib import Path

from toolpin import files

CUDA_TREE = "var/toolpin/cuda"
"""The classic `CUDA_HOME`, relative to the prefix."""
CUDA_LINKS = ("bin", "nvvm", "targets", "include", "lib64")
"""Its entries. All of `bin` is there: nvcc finds its profile and its helpers beside itself."""
CUDA_TREE_VARIABLE = "TOOLPIN_CUDA_TREE"
"""The manifest appends it to `CUDA_HOME`. Under plain pixi, which has no tree, it is unset."""


def state(prefix: Path) -> Path:
    """Inside the prefix, so that whatever removes an environment removes these files with it."""
    return prefix / "var" / "toolpin"


def stamp(root: Path, environment: str) -> Path:
    return root / ".pixi" / "toolpin" / f"{environment}.json"


def own_folder(root: Path) -> Path:
    """`.pixi`, which git is told to leave alone."""
    folder = root / ".pixi"
    if not (folder / ".gitignore").exists():
        files.write(folder / ".gitignore", "*\n!config.toml\n")
    return folder


def workspace_lock(root: Path) -> AbstractContextManager[None]:
    return files.exclusive(own_folder(root) / "toolpin" / "lock", "changing this workspace")


def install_lock(root: Path) -> AbstractContextManager[None]:
    """Held from locking on demand to the end of the install; taken before `workspace_lock`."""
    return files.exclusive(own_folder(root) / "toolpin" / "install.lock", "installing")
