"""Cache keys for a locked environment and its kernels. They need no install and no network."""

import hashlib
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from toolpin import __version__
from toolpin.build.packages import package
from toolpin.build.recipes import plan
from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.build.recipes.recipe import FILE_NAME, Recipe, visible_files
from toolpin.documents.lockfile.check import local_toolchain
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import tool_table
from toolpin.documents.manifest.model import Manifest
from toolpin.exchange import used_ops, workspace_files
from toolpin.toolchain.pins import build_key
from toolpin.toolchain.pypi.location import Location
from toolpin.tools.package_cache import stem

FORMAT = 1


def packages_key(manifest: Manifest, locked: Locked) -> str:
    """Packages count by name and hash, so neither a mirror nor a login changes it."""
    conda = [
        [stem(record), (record.sha256 or record.md5 or b"").hex()]
        for _, record in sorted(locked.conda.items())
    ]
    pypi = [
        [name, str(package.version), package.sha256 or _place(package.location)]
        for name, package in sorted(locked.pypi.items())
    ]
    pypi += ([tool.name, tool.version, tool.sha256] for tool in locked.tools)
    # The cache also contains what source packages build, and that is for certain GPUs.
    builds = locked.source_packages and tool_table.owner_of(manifest, locked.environment)
    archs = list(map(str, local_toolchain(manifest, locked).archs)) if builds else []
    return f"toolpin-{locked.platform}-{digest([conda, pypi, archs])}"


def digest(parts: object) -> str:
    return hashlib.sha256(json.dumps([FORMAT, parts]).encode()).hexdigest()[:20]


def _place(location: Location) -> str:
    """Without a login or a signature. The query of a git URL names a folder or a revision."""
    url = urlsplit(location.text)
    query = url.query if location.kind == "git" else ""
    return url._replace(netloc=url.netloc.rpartition("@")[2], query=query).geturl()


_IS_CODE = re.compile(r"\.(py|[ch](|c|h|pp|xx|\+\+)|cuh?|in[cl]|[it]pp|j2|jinja2?)").fullmatch
_NOT_SOURCES = (FILE_NAME, "compile_commands.json", ".md", ".pyc", ".o", ".so", "~")


def kernels_key(manifest: Manifest, locked: Locked) -> str:
    """Up to its last `-` it names the toolchain, so that a CI can fall back on earlier builds."""
    toolchain, available = local_toolchain(manifest, locked), KnownRecipes(manifest.root)
    parts = [
        packages_key(manifest, locked),
        __version__,
        _file(Path(plan.__file__)),  # toolpin's own flags.
        [_file(path) for path in sorted(available.built_in.glob("*.py"))],
        {name: _folder(folder) for name, folder in sorted(available.shared.items())},
        [_recipe(recipe, available) for recipe in available.choose([], toolchain).recipes],
    ]
    parts += ([one.name, one.fingerprint] for one in package.of(manifest, locked))
    ahead = used_ops.of(manifest, locked, toolchain)
    parts += ([op.name, op.key, op.entry.cxx_flags, op.entry.nvcc_flags] for op in ahead)
    if any(map(used_ops.is_projects, ahead)):  # Only a run would show which files they read.
        code = (one for one in workspace_files.code(manifest.root) if _IS_CODE(one.suffix))
        parts.append({str(path.relative_to(manifest.root)): _file(path) for path in code})
    tools = build_key(locked, toolchain)
    return f"toolpin-kernels-{locked.platform}-{tools}-{digest(parts)}"


def _recipe(recipe: Recipe, available: KnownRecipes) -> object:
    folders = [recipe.folder, *(one.parent for one in recipe.sources), *available.headers(recipe)]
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
