"""Repairing a prefix and its caches: remove what is wrong, then let an install put it back."""

import stat
from pathlib import Path

from rattler import RepoDataRecord

from toolpin.install import pypi_files, removal
from toolpin.install.tree import is_bytecode
from toolpin.network.connection import forbidden_offline
from toolpin.pixi import conda_archives, package_cache, wheel_cache
from toolpin.pixi.package_cache import stem
from toolpin.verify import conda, hashing, wheels
from toolpin.verify.comparison import Comparison
from toolpin.verify.model import Claim, Package, Problem
from toolpin.workspace.model import Workspace


def clear_damage(workspace: Workspace, comparison: Comparison, *, offline: bool) -> list[Problem]:
    """Repair the caches and strip the prefix; returns what was wrong in the caches.

    The caller holds the workspace's mutexes, and installs afterwards if there were problems.
    """
    locked, unwanted = comparison.locked, _unwanted(comparison)
    intact = {(one.source, one.name) for one in comparison.packages if one not in unwanted}
    due_pypi = [name for name in locked.pypi if ("pypi", name) not in intact]
    bad_conda, bad_wheels = damaged_conda(comparison), damaged_wheels(comparison)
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
    leaving = {package.name for package in unwanted if package.source == "conda"}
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
        paths = sorted(comparison.unclaimed.union(*(package.claims for package in unwanted)))
        plan = removal.Removal([package.record for package in unwanted], paths)
        removal.carry_out(workspace.root, locked.environment, comparison.tree, plan)
    detail = "its copy in the cache was damaged"
    return [
        *(Problem("cache", "conda", record.name.normalized, detail) for record in bad_conda),
        *(Problem("cache", "pypi", name, detail) for name in sorted(set(bad_wheels.values()))),
    ]


def _unwanted(comparison: Comparison) -> set[Package]:
    """The packages to take out. Those that share a path go together, as they came."""
    unwanted = {package for package in comparison.packages if package.objection}
    for path, state in comparison.faults.items():
        if state != "not executable":
            unwanted |= {package for package, _ in comparison.owners[path]}
    sharing: dict[str, set[Package]] = {}
    for package in comparison.packages:
        for path in package.claims:
            first = path.split("/", 2)[-1] if path.startswith("__clobbers__/") else path
            sharing.setdefault(first, set()).add(package)
    groups = [group for group in sharing.values() if len(group) > 1]
    while more := [group for group in groups if group & unwanted and not group <= unwanted]:
        unwanted = unwanted.union(*more)
    return unwanted


def _restore_modes(comparison: Comparison) -> None:
    for path, state in comparison.faults.items():
        if state == "not executable":
            copies = [claim.cached for _, claim in comparison.owners[path] if claim.cached]
            for one in (comparison.tree.prefix / path, *copies):
                _make_executable(one)


def _make_executable(path: Path) -> None:
    if path.exists() and stat.S_ISREG(mode := path.lstat().st_mode):
        path.chmod(mode | (mode & 0o444) >> 2)


def damaged_conda(comparison: Comparison) -> list[RepoDataRecord]:
    """The locked packages whose cached copy would install something else."""
    names: set[str] = set()
    work: list[tuple[str, Path, Claim, int]] = []
    for name, record in comparison.locked.conda.items():
        if not (folder := package_cache.find(comparison.caches, record)):
            continue
        listed = conda.listing(folder)
        is_ancient = (folder / "info/files").exists() and not (folder / "info/paths.json").exists()
        if listed is None and not is_ancient:
            names.add(name)
        for path, entry in (listed or {}).items():
            is_link = entry["path_type"] == "softlink"
            hashes = frozenset([] if is_link else filter(None, [entry.get("sha256")]))
            if not is_bytecode(path):
                size = 0 if is_link else entry.get("size_in_bytes", 0)
                work.append((name, folder / path, Claim(hashes, is_link), size))
    states = hashing.each(
        "Checking the package cache",
        lambda one: comparison.judge.state(one[1], one[2]),
        work,
        lambda one: one[3],
    )
    names |= {one[0] for one, state in zip(work, states, strict=True) if state}
    for path, state in comparison.faults.items():
        for package, claim in comparison.owners[path]:
            if _is_in_doubt(comparison.tree.prefix / path, claim, state):
                names.add(package.name)
    return [comparison.locked.conda[name] for name in sorted(names)]


def _is_in_doubt(installed: Path, claim: Claim, state: str) -> bool:
    """Whether the cache may be wrong although it agrees with itself."""
    if claim.is_link:  # The cache lists no targets, so only the archive can settle a dispute.
        return len(claim.hashes) > 1
    cached = claim.cached
    return (
        state == "edited" and cached is not None and cached.exists() and cached.samefile(installed)
    )


def damaged_wheels(comparison: Comparison) -> dict[Path, str]:
    """The unpacked copies of locked PyPI packages that differ from their own `RECORD`."""
    return {
        info.parent: name
        for name in comparison.locked.pypi
        for info in wheel_cache.unpacked(comparison.caches, name)
        if not (info / "RECORD").is_file()
        or any(
            comparison.judge.state(info.parent / path, Claim(hashes))
            for path, hashes in wheels.record_hashes((info / "RECORD").read_bytes()).items()
            if hashes and not is_bytecode(path)
        )
    }
