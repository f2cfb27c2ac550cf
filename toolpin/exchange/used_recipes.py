"""Which recipes an image or a workflow builds: the workspace's own, and those that it uses."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from toolpin.build.recipes.built_kernels import NAME
from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.exchange import workspace_files
from toolpin.toolchain.model import Toolchain

_PYTHON = (".py", ".ipynb")
_SETTINGS = (".toml", ".yaml", ".yml", ".sh", ".sbatch", ".slurm")
"""A task, a job's script or a framework's settings can name a module too."""
_USE = re.compile(rf"\b{NAME}\b(?:\.(\w+)|[ \t]+import\s+(\([^)]*\)|[\w, ]+))?")


def of(root: Path, toolchain: Toolchain, *, has_extensions: bool) -> list[str]:
    """In doubt, all: if a file uses the package in another way, or there is nothing to judge by."""
    available = KnownRecipes(root)
    possible = {recipe.name for recipe in available.choose([], toolchain).recipes}
    used = {name for name, path in available.folders.items() if path.parent != available.built_in}
    paths = [one for one in workspace_files.code(root) if one.suffix in (*_PYTHON, *_SETTINGS)]
    if not (has_extensions or used or any(path.suffix in _PYTHON for path in paths)):
        return sorted(possible)
    for path in paths:
        for found in _USE.finditer(path.read_text("utf-8", "replace")):
            names = {*re.findall(r"\w+", found[1] or found[2] or "")} & available.folders.keys()
            # A recipe takes its loader from the package, and lists the recipes that it requires.
            used |= names or (set() if path.is_relative_to(available.own) else possible)
    return sorted(used & possible)


def comment(root: Path, used: Sequence[str], command: str) -> list[str]:
    """The lines that explain that choice. `command` builds the recipes that follow it."""
    available = KnownRecipes(root)
    text = "The workspace's recipes, and those of toolpin's kernels that its files import."
    if used:
        text += " To build another, add its name here, or export this again."
    else:
        text = "The workspace imports none of toolpin's kernels, so none is built. To get one,"
        text += f" export this again once it does, or add `{command} NAME` here."
    if others := [name for name in available.folders if name not in used]:
        text += f" Left out: {', '.join(others)}."
    return textwrap.wrap(text, 92, break_long_words=False, break_on_hyphens=False)
