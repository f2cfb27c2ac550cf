"""Mending a prefix: take out whatever is amiss, and let an ordinary install put it back."""

import stat
from pathlib import Path

from toolpin.install import pypi_files, removal
from toolpin.manifest.model import Manifest
from toolpin.pixi import cache_entries
from toolpin.pixi.package_cache import stem
from toolpin.verify import caches, wheels
from toolpin.verify.comparison import Survey
from toolpin.verify.model import Package, Problem
from toolpin.workspace.lock_mode import forbidden_offline


def clear_damage(manifest: Manifest, survey: Survey, *, offline: bool) -> list[Problem]:
    """Mend the caches and strip the prefix; returns what was wrong in the caches.

    The caller holds the workspace's locks, and installs afterwards if the survey found problems.
    """
    locked, doomed = survey.locked, _doomed(survey)
    intact = {(one.source, one.name) for one in survey.packages if one not in doomed}
    due_pypi = [name for name in locked.pypi if ("pypi", name) not in intact]
    bad_conda, bad_wheels = caches.damaged_conda(survey), caches.damaged_wheels(survey)
    uncached = [
        record
        for name, record in locked.conda.items()
        if ("conda", name) not in intact and not cache_entries.find(record)
    ]
    if offline and (needed := bad_conda + uncached):
        raise forbidden_offline([stem(record) for record in needed])
    # Downloads come first, so that a network that fails leaves the prefix as it was.
    due_files = [file for file in pypi_files.of(locked, manifest.root) if file.name in due_pypi]
    pypi_files.obtain(manifest, due_files, offline=offline)
    leaving = {package.name for package in doomed if package.source == "conda"}
    if needed := bad_conda + [one for one in uncached if one.name.normalized in leaving]:
        cache_entries.renew(manifest, needed, "Downloading the damaged packages")
    # Unpacking a stored wheel again costs little, and a `RECORD` need not list every file.
    for name in {*bad_wheels.values(), *due_pypi}:
        copies = (info.parent for info in wheels.unpacked(name))
        caches.drop_wheels(name, [one for one in copies if name in due_pypi or one in bad_wheels])
    if survey.problems:
        _restore_modes(survey)
        # A stray link goes with the extras, before anything could be written through it.
        paths = sorted(survey.unclaimed.union(*(package.claims for package in doomed)))
        plan = removal.Removal([package.record for package in doomed], paths)
        removal.carry_out(manifest.root, locked.environment, survey.tree, plan)
    detail = "its copy in the cache was damaged"
    return [
        *(Problem("cache", "conda", record.name.normalized, detail) for record in bad_conda),
        *(Problem("cache", "pypi", name, detail) for name in sorted(set(bad_wheels.values()))),
    ]


def _doomed(survey: Survey) -> set[Package]:
    """The packages to take out. Those that share a path go together, as they came."""
    doomed = {package for package in survey.packages if package.objection}
    for path, state in survey.faults.items():
        if state != "not executable":
            doomed |= {package for package, _ in survey.owners[path]}
    sharing: dict[str, set[Package]] = {}
    for package in survey.packages:
        for path in package.claims:
            first = path.split("/", 2)[-1] if path.startswith("__clobbers__/") else path
            sharing.setdefault(first, set()).add(package)
    groups = [group for group in sharing.values() if len(group) > 1]
    while more := [group for group in groups if group & doomed and not group <= doomed]:
        doomed = doomed.union(*more)
    return doomed


def _restore_modes(survey: Survey) -> None:
    for path, state in survey.faults.items():
        if state == "not executable":
            copies = [claim.cached for _, claim in survey.owners[path] if claim.cached]
            for one in (survey.tree.prefix / path, *copies):
                _make_executable(one)


def _make_executable(path: Path) -> None:
    if path.exists() and stat.S_ISREG(mode := path.lstat().st_mode):
        path.chmod(mode | (mode & 0o444) >> 2)
