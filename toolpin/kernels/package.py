"""The files of the `toolpin_kernels` package, and their place in an environment."""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from toolpin import files
from toolpin.install.built_kernels import KEY_FILE
from toolpin.kernels.catalog import Catalog
from toolpin.kernels.plan import Plan
from toolpin.toolchain.model import Toolchain

BUILD_FILE = "build.json"
_EXTENSION_INIT = b"""\
from .. import extension_loader

globals().update(extension_loader.exports(__name__.rpartition(".")[2]))
"""

Contents = Mapping[str, bytes]
"""File contents by path inside the package."""


def contents(
    catalog: Catalog, plans: Iterable[Plan], build_folder: Path, toolchain: Toolchain
) -> Contents:
    """The package with the recipes of `plans`, whose libraries lie in `build_folder`."""
    found = {path.name: path.read_bytes() for path in catalog.built_in.glob("*.py")}
    found["py.typed"] = b""
    for folder in catalog.shared.values():
        found |= _python_files(folder)
    for plan in plans:
        if plan.torch:
            found[f"{plan.recipe.name}/__init__.py"] = _EXTENSION_INIT
        found |= _python_files(plan.recipe.folder)
        if plan.library:
            found[plan.library] = (build_folder / plan.library).read_bytes()
        found[f"{plan.recipe.name}/{BUILD_FILE}"] = _describe(plan, catalog, toolchain)
    return found


def _python_files(folder: Path) -> dict[str, bytes]:
    paths = (path.relative_to(folder) for path in folder.rglob("*.py") if path.is_file())
    return {
        f"{folder.name}/{path}": (folder / path).read_bytes()
        for path in paths
        if not any(part.startswith(".") for part in path.parts)
    }


def _describe(plan: Plan, catalog: Catalog, toolchain: Toolchain) -> bytes:
    recipe = plan.recipe
    devices = {needed.device for needed in catalog.with_requirements([recipe.name])}
    description = {
        "format": 1,
        "recipe": recipe.name,
        "device": "cuda" if "cuda" in devices else "cpu",
        "kind": recipe.kind,
        "toolchain": toolchain.to_json(),
        **({"cxx11_abi": plan.torch.cxx11_abi} if plan.torch else {}),
    }
    return json.dumps(description, indent=2).encode() + b"\n"


def installed(package: Path) -> list[str]:
    """The recipes in the installed `package`."""
    return sorted(path.parent.name for path in package.glob(f"*/{BUILD_FILE}"))


def install(package: Path, wanted: Contents, key: str) -> None:
    """Make the folder `package` contain exactly `wanted`.

    Each file is replaced by a rename, so a process that has a library loaded keeps the old one.
    """
    wanted = {KEY_FILE: key.encode(), **wanted}
    for name, data in wanted.items():
        path = package / name
        if files.write(path, data) and path.suffix == ".py":
            # Python would trust the old bytecode after an edit of equal size within a second.
            shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    folders = {str(parent) for name in wanted for parent in Path(name).parents}
    for folder in folders:
        for path in (package / folder).iterdir():
            name = os.path.relpath(path, package)
            if name in wanted or name in folders or path.name == "__pycache__":
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif not path.name.startswith(".nfs"):  # NFS keeps a replaced library that is in use.
                path.unlink()
