"""Mending a prefix: take out whatever is amiss, and let an ordinary install put it back."""

import stat
from pathlib import Path

from toolpin.install import pypi_files, removal
from toolpin.network.connection import forbidden_offline
from toolpin.pixi import conda_archives, package_cache, wheel_cache
from toolpin.pixi.package_cache import stem
from toolpin.verify import caches
from toolpin.verify.comparison import Comparison
from toolpin.verify.model import Package, Problem
from toolpin.workspace.model import Workspace


def clear_damage(workspace: Workspace, comparison: Comparison, *, offline: bool) -> list[Problem]:
    """Mend the caches and strip the prefix; returns what was wrong in the caches.

    The caller holds the workspace's mutexes, and installs afterwards if there were problems.
    """
    locked, doomed = comparison.locked, _doomed(comparison)
    intact = {(one.source, one.name) for one in comparison.packages if one not in doomed}
    due_pypi = [name for name in locked.pypi if ("pypi", name) not in intact]
    bad_conda, bad_wheels = caches.damaged_conda(comparison), caches.damaged_wheels(comparison)
    uncached = [
        record
        for name, record in locked.conda.items()
        if ("conda", name) not in intact and not package_cache.find(comparison.caches, record)
    ]
    if offline and (needed := bad_conda + uncached):
        raise forbidden_offline([stem(record) for record in needed])
    # Downloads come first, so that a network that fails leaves the prefix as it was.
    due_files = [file for file in pypi_files.of(workspace, locked) if file.name in due_pypi]
    pypi_files.obtain(workspace.connection, due_files, offline=offline)
    leaving = {package.name for package in doomed if package.source == "conda"}
    if needed := bad_conda + [one for one in uncached if one.name.normalized in leaving]:
        title = "Downloading the damaged packages"
        conda_archives.download_again(comparison.caches, workspace.connection, needed, title)
    # Unpacking a stored wheel again costs little, and a `RECORD` need not list every file.
    for name in {*bad_wheels.values(), *due_pypi}:
        copies = (info.parent for info in wheel_cache.unpacked(comparison.caches, name))
        wheel_cache.remove(
            comparison.caches,
            name,
            [one for one in copies if name in due_pypi or one in bad_wheels],
        )
    if comparison.problems:
        _restore_modes(comparison)
        # A stray link goes with the extras, before anything could be written through it.
        paths = sorted(comparison.unclaimed.union(*(package.claims for package in doomed)))
        plan = removal.Removal([package.record for package in doomed], paths)
        removal.carry_out(workspace.root, locked.environment, comparison.tree, plan)
    detail = "its copy in the cache was damaged"
    return [
        *(Problem("cache", "conda", record.name.normalized, detail) for record in bad_conda),
        *(Problem("cache", "pypi", name, detail) for name in sorted(set(bad_wheels.values()))),
    ]


def _doomed(comparison: Comparison) -> set[Package]:
    """The packages to take out. Those that share a path go together, as they came."""
    doomed = {package for package in comparison.packages if package.objection}
    for path, state in comparison.faults.items():
        if state != "not executable":
            doomed |= {package for package, _ in comparison.owners[path]}
    sharing: dict[str, set[Package]] = {}
    for package in comparison.packages:
        for path in package.claims:
            first = path.split("/", 2)[-1] if path.startswith("__clobbers__/") else path
            sharing.setdefault(first, set()).add(package)
    groups = [group for group in sharing.values() if len(group) > 1]
    while more := [group for group in groups if group & doomed and not group <= doomed]:
        doomed = doomed.union(*more)
    return doomed


def _restore_modes(comparison: Comparison) -> None:
    for path, state in comparison.faults.items():
        if state == "not executable":
            copies = [claim.cached for _, claim in comparison.owners[path] if claim.cached]
            for one in (comparison.tree.prefix / path, *copies):
                _make_executable(one)


def _make_executable(path: Path) -> None:
    if path.exists() and stat.S_ISREG(mode := path.lstat().st_mode):
        path.chmod(mode | (mode & 0o444) >> 2)
