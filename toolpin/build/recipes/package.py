"""The `toolpin_kernels` package: its files, its wheel, and its place in an environment."""

import json
import os
import platform
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from toolpin import __version__, files
from toolpin.build import wheel_file
from toolpin.build.recipes import built_kernels
from toolpin.build.recipes.built_kernels import KEY_FILE, NAME
from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.build.recipes.plan import Plan
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.versions import minor
from toolpin.tools.uv import distributions
from toolpin.workspace import jobs
from toolpin.workspace.environment import Environment

BUILD_FILE = "build.json"
_EXTENSION_INIT = b"""\
from .. import extension_loader

globals().update(extension_loader.exports(__name__.rpartition(".")[2]))
"""
_INFO = f"{NAME}-{__version__}.dist-info"
_METADATA = f"""\
Metadata-Version: 2.1
Name: {NAME}
Version: {__version__}
Summary: Fused kernels built by toolpin; `python -m {NAME}.bench` checks and times them
Requires-Python: >=3.8
Requires-Dist: torch{{torch}}
"""
_WHEEL = """\
Wheel-Version: 1.0
Generator: toolpin
Root-Is-Purelib: false
Tag: {tag}
"""

Contents = Mapping[str, bytes]
"""File contents by path inside the package."""


def contents(
    available: KnownRecipes,
    plans: Iterable[Plan],
    libraries: Mapping[str, bytes],
    toolchain: Toolchain,
) -> Contents:
    """The package with the recipes of `plans`, whose `libraries` are given by recipe."""
    found = {path.name: path.read_bytes() for path in available.built_in.glob("*.py")}
    found["py.typed"] = b""
    for folder in available.shared.values():
        found |= _python_files(folder)
    for plan in plans:
        if plan.torch:
            found[f"{plan.recipe.name}/__init__.py"] = _EXTENSION_INIT
        found |= _python_files(plan.recipe.folder)
        if plan.library:
            found[plan.library] = libraries[plan.recipe.name]
        found[f"{plan.recipe.name}/{BUILD_FILE}"] = _describe(plan, available, toolchain)
    return found


def _python_files(folder: Path) -> dict[str, bytes]:
    paths = (path.relative_to(folder) for path in folder.rglob("*.py") if path.is_file())
    return {
        f"{folder.name}/{path}": (folder / path).read_bytes()
        for path in paths
        if not any(part.startswith(".") for part in path.parts)
    }


def _describe(plan: Plan, available: KnownRecipes, toolchain: Toolchain) -> bytes:
    recipe = plan.recipe
    devices = {needed.device for needed in available.with_requirements([recipe.name])}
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


def write_wheel(contents: Contents, folder: Path, bound_to: Toolchain | None = None) -> Path:
    """Write the package `contents` into `folder`. The same files give the same bytes anywhere."""
    python, torch = "py3-none", ">=2.0"
    if bound_to:
        series = "cp" + minor(bound_to.python or "").replace(".", "")
        abi = "cp" + bound_to.python_series.replace(".", "")
        # The wildcard admits conda's `.postN` releases.
        python, torch = f"{series}-{abi}", f"=={bound_to.torch}.*"
    tag = f"{python}-linux_{platform.machine()}"
    members = {f"{NAME}/{name}": data for name, data in contents.items()}
    members[f"{_INFO}/METADATA"] = _METADATA.format(torch=torch).encode()
    members[f"{_INFO}/WHEEL"] = _WHEEL.format(tag=tag).encode()
    files.make_folder(folder)
    wheel_file.write(path := folder / f"{NAME}-{__version__}-{tag}.whl", members, compress=False)
    return path


def install(
    environment: Environment, wanted: Contents, bound_to: Toolchain | None, work: Path
) -> None:
    """Make the installed package contain exactly `wanted`. `work` is a folder for this alone.

    uv installs beside the environment, and the result is moved in whole. So a kill leaves no half
    of a package. Where files are only added, the others stay in place for running jobs.
    """
    wanted, site = _with_key(environment, wanted), environment.paths.site_packages
    present = _present(site / NAME) if (site / _INFO).is_dir() else {}
    if present == wanted:
        return
    jobs.protect(environment.prefix, lambda: replaced(environment, wanted))
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work, ignore_cleanup_errors=True) as stage:
        wheel = write_wheel(wanted, Path(stage), bound_to)
        distributions.install_beside(environment.paths, wheel, Path(stage, "new"))
        if present and present.items() <= wanted.items():
            added = sorted(wanted.keys() - present.keys(), key=lambda one: one.endswith(BUILD_FILE))
            metadata = [f"{_INFO}/{one}" for one in os.listdir(Path(stage, "new", _INFO))]
            for path in (*metadata, *(f"{NAME}/{one}" for one in added)):
                os.renames(Path(stage, "new", path), site / path)
            return
        site.mkdir(parents=True, exist_ok=True)
        for old in built_kernels.folders(site):
            shutil.move(old, stage)
        for name in (NAME, _INFO):
            shutil.move(Path(stage, "new", name), site / name)


def replaced(environment: Environment, wanted: Contents) -> list[str]:
    """The installed package's name, unless `wanted` has each of its files as it is."""
    present = _present(environment.paths.site_packages / NAME)
    return [] if present.items() <= _with_key(environment, wanted).items() else [NAME]


def _with_key(environment: Environment, wanted: Contents) -> Contents:
    return {KEY_FILE: environment.key.encode(), **wanted}


def _present(package: Path) -> Contents:
    paths = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {str(p): (package / p).read_bytes() for p in paths if "__pycache__" not in p.parts}
