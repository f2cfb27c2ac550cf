"""A new recipe that builds, is correct and has a benchmark with no edit."""

import json
import re
from pathlib import Path

from toolpin import files
from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.build.recipes.recipe import check_name
from toolpin.errors import ToolpinError, UsageError

_TEMPLATES = Path(__file__).with_name("templates")
_CUDA_ONLY = re.compile(r"^%cuda ?(.*\n)", re.MULTILINE)


def scaffold(available: KnownRecipes, name: str, kind: str, cuda: bool) -> Path:
    """Write the recipe into the workspace's `recipes/`, and return its folder."""
    folder = available.own / name
    try:
        check_name(name, folder)
    except ToolpinError as error:
        plain = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        hint = f"try `{plain}`" if plain != name and plain.isidentifier() else None
        raise UsageError(error.message, hint=hint or "choose a name such as `my_kernel`") from error
    if folder.exists() or name in available.folders:
        what = f"`{folder}` exists already" if folder.exists() else f"`{name}` is a built-in recipe"
        raise ToolpinError(what, hint="choose another name")

    templates = {
        path.relative_to(_TEMPLATES / part).with_suffix(""): path.read_text("utf-8")
        for part in ("common", kind)
        for path in sorted((_TEMPLATES / part).rglob("*.in"))
        if cuda or not path.name.endswith(".cu.in")
    }
    values = {
        "%name": name,
        "%sources": json.dumps([str(path) for path in templates if path.parent.name == "csrc"]),
    }
    # `recipe.toml` goes last: it is what makes the folder a recipe.
    for path in sorted(templates, key=lambda path: path.suffix == ".toml"):
        text = _CUDA_ONLY.sub(r"\1" if cuda else "", templates[path])
        files.write(folder / path, re.sub("|".join(values), lambda found: values[found[0]], text))
    return folder
