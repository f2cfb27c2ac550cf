"""Locking a changed manifest.

conda is solved first and PyPI second. Where the PyPI packages need something of conda's, toolpin
adds that to the manifest, tells the user and tries again.
"""

from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolpin import console
from toolpin.documents import name_map
from toolpin.documents.lockfile.check import require_valid, with_toolchains
from toolpin.documents.lockfile.model import Lock
from toolpin.documents.manifest import dependencies, pypi_requirements, tool_table
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import CONDA, DEFAULT, PYPI
from toolpin.documents.manifest.specs import Entry, build_requirements, public_specifier
from toolpin.errors import ToolpinError
from toolpin.lock import clashes, extensions
from toolpin.lock.choose.constraints import resolver_for
from toolpin.lock.pypi import indexes, torch_index
from toolpin.lock.pypi.project import Misnamed, Project
from toolpin.lock.pypi.pypi_lock import NeedsCondaBound
from toolpin.lock.relock import Update, lock_for, with_build_requirements
from toolpin.system import detect
from toolpin.toolchain import packages
from toolpin.toolchain.model import WHEEL_TORCH
from toolpin.toolchain.pypi import pypi_names, torch_wheels
from toolpin.toolchain.pypi.markers import marker_values
from toolpin.toolchain.versions import minor
from toolpin.tools.pixi.messages import PixiError
from toolpin.tools.uv.messages import UvError
from toolpin.workspace.model import Workspace

_MOST_ATTEMPTS = 16


def solve(workspace: Workspace, manifest: Draft, update: Update | None = None) -> Lock:
    """Complete `manifest` until it locks, and return its lock. Nothing is saved."""
    add_pypi_options(manifest)
    _add_build_tools(workspace, manifest)
    for _ in range(_MOST_ATTEMPTS):
        before = manifest.text
        try:
            lock = lock_for(workspace, manifest, update)
        except Misnamed as wrong:
            if not dependencies.rename(manifest, wrong.guessed, wrong.real):
                raise
            continue
        except NeedsCondaBound as need:
            entry = Entry(CONDA, need.name, need.bound)
            _add(manifest, need.environment, entry, "which a PyPI package requires")
            if manifest.text == before:
                raise
            continue
        except (PixiError, UvError) as error:
            raise clashes.explained(workspace, manifest, error) from error
        _add_companions(workspace, manifest, lock)
        if manifest.text == before:
            require_valid(manifest, lock)
            clashes.require_loadable(workspace, manifest, lock)
            extensions.require_floors(workspace, manifest, lock)
            lock = with_build_requirements(workspace, manifest, lock, update)
            indexes.record_for_builds(workspace, manifest, lock)
        if manifest.text == before:
            return lock
    raise ToolpinError(
        "the conda packages and the PyPI packages do not settle on versions that both accept",
        hint="take the packages named above from one side only",
    )


def add_pypi_options(manifest: Draft) -> None:
    """Make PyPI packages use the toolchain's torch, and build against it."""
    using = pypi_requirements.environments_using(manifest)
    for owner in filter(None, dict.fromkeys(tool_table.owner_of(manifest, one) for one in using)):
        keys = ["feature", tool_table.feature_name(owner), "pypi-options"]
        if "no-build-isolation" not in manifest.table(manifest.pixi, *keys):
            comment = "Source packages build against the locked torch."
            manifest.update(keys, {"no-build-isolation": True}, comment=comment)
    if using:
        name_map.declare(manifest, (one for name in using for one in manifest.channels(name)))


def _add(manifest: Draft, environment: str, entry: Entry, why: str) -> None:
    """Add a dependency for `environment`, or narrow the one of that name."""
    alone = environment if len(manifest.environments) > 1 else None
    feature = manifest.feature(dependencies.own_feature(alone) if alone else DEFAULT)
    present = manifest.table(feature, entry.table).get(entry.name)
    if present is not None and (not isinstance(present, str) or entry.value in ("*", present)):
        return
    if present not in (None, "*"):
        if {*entry.value.split(",")} <= {*present.split(",")}:
            return
        entry = Entry(entry.table, entry.name, f"{present},{entry.value}")
    origin = "conda" if entry.table == CONDA else "PyPI"
    console.note(f"adding `{entry.name} {entry.value}` from {origin}, {why}".replace(" *`", "`"))
    dependencies.add(manifest, alone, [entry])


def _add_build_tools(workspace: Workspace, manifest: Draft) -> None:
    """Plain pixi builds a local package with what the environment has, so its tools go there."""
    platform = detect.conda_platform()
    for environment in manifest.environments:
        if not (owner := tool_table.owner_of(manifest, environment)):
            continue
        python = manifest.dependencies(tool_table.feature_name(owner), platform).get("python")
        values = marker_values(platform, minor(str(python).lstrip("=")))
        for package, value in manifest.pypi_dependencies(environment).items():
            if isinstance(value, Mapping) and "path" in value:
                for tool in build_requirements(manifest.root / str(value["path"])):
                    if not tool.marker or tool.marker.evaluate(values):
                        _add_tool(workspace, manifest, environment, tool, package)


def _add_tool(
    workspace: Workspace, manifest: Draft, environment: str, tool: Requirement, package: str
) -> None:
    platform, pypi_name = detect.conda_platform(), canonicalize_name(tool.name)
    conda_name = pypi_names.conda_name(pypi_name)
    declared = {
        canonicalize_name(name)
        for feature in manifest.features(environment)
        for table in (CONDA, PYPI)
        for name in manifest.dependencies(feature, platform, table)
    }
    if {pypi_name, conda_name} & declared or platform not in manifest.platforms(environment):
        return
    bound, why = public_specifier(str(tool.specifier)) or "*", f"which `{package}` needs to build"
    if tool_table.source_of(manifest, environment) == WHEEL_TORCH:
        _add(manifest, environment, Entry(PYPI, pypi_name, bound), why)
        return
    resolver = resolver_for(workspace, manifest, environment, platform)
    if name := next(filter(resolver.records, (conda_name, pypi_name.replace("-", "_"))), None):
        _add(manifest, environment, Entry(CONDA, name, bound), why)


def _add_companions(workspace: Workspace, manifest: Draft, lock: Lock) -> None:
    """torchvision and torchaudio must come from where torch does."""
    for locked, request in with_toolchains(manifest, lock):
        name, torch = locked.environment, locked.pypi.get("torch")
        tag = str(torch.version).partition("+")[2] if torch else ""
        for package in (one for one in torch_wheels.ON_INDEX if one in locked.pypi):
            version = str(locked.pypi[package].version)
            if request.source != WHEEL_TORCH:
                why = "which a PyPI package needs, to match the locked torch"
                _add(manifest, name, Entry(CONDA, packages.companion(package) or "", "*"), why)
            elif tag and "+" not in version:
                feature = tool_table.feature_name(tool_table.require_owner(manifest, name))
                keys = ["feature", feature, "target", locked.platform, PYPI]
                if "url" in manifest.table(manifest.data, *keys).get(package, ""):
                    continue
                project = Project(workspace, manifest, [], locked.platform, request)
                python = str(locked.conda["python"].version)
                value = torch_index.pin(project, request, package, f"{version}+{tag}", python)
                manifest.update(keys, {package: value})
