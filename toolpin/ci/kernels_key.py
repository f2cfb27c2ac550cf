"""A name for all that `toolpin build` depends on. It needs no installed environment."""

import hashlib
from pathlib import Path

from toolpin import __version__
from toolpin.ci.cache_key import digest, packages_key
from toolpin.kernels import plan
from toolpin.kernels.catalog import Catalog
from toolpin.kernels.recipe import FILE_NAME, Recipe
from toolpin.kernels.results import visible_files
from toolpin.lockfile.check import toolchain_of
from toolpin.lockfile.model import Locked
from toolpin.manifest.model import Manifest
from toolpin.resolver.pins import build_key

_NOT_SOURCES = (FILE_NAME, "compile_commands.json", ".md", ".pyc", ".o", ".so", "~")


def kernels_key(manifest: Manifest, locked: Locked) -> str:
    """Up to its last `-` it names the toolchain, so that a CI can fall back on earlier builds."""
    toolchain, catalog = toolchain_of(manifest, locked), Catalog(manifest.root)
    parts = [
        packages_key(manifest, locked),
        __version__,
        _file(Path(plan.__file__)),  # toolpin's own flags.
        [_file(path) for path in sorted(catalog.built_in.glob("*.py"))],
        {name: _folder(folder) for name, folder in sorted(catalog.shared.items())},
        [_recipe(recipe, catalog) for recipe in catalog.choose([], toolchain).recipes],
    ]
    tools = build_key(locked, toolchain.archs)
    return f"toolpin-kernels-{locked.platform}-{tools}-{digest(parts)}"


def _recipe(recipe: Recipe, catalog: Catalog) -> object:
    folders = [recipe.folder, *(one.parent for one in recipe.sources), *catalog.headers(recipe)]
    return [
        [recipe.name, recipe.kind, recipe.openmp, recipe.requires, recipe.optional],
        [recipe.cxx_flags, recipe.nvcc_flags, recipe.link_flags],
        [[source.name, _file(source)] for source in recipe.sources],
        [_folder(folder) for folder in dict.fromkeys(one.resolve() for one in folders)],
    ]


def _folder(folder: Path) -> dict[str, str]:
    names = (name for name in visible_files(folder) if not name.endswith(_NOT_SOURCES))
    return {name: _file(folder / name) for name in names if (folder / name).is_file()}


def _file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
