"""Making a prefix have the locked packages. py-rattler links conda's, and uv installs wheels."""

from collections.abc import Collection
from pathlib import Path

from rattler import RepoDataRecord

from toolpin import console
from toolpin.documents.lockfile.model import Locked
from toolpin.install import conda_meta, executables, origin, recovery
from toolpin.install.wheels import PypiInstall
from toolpin.system import disk_space
from toolpin.toolchain.paths import ToolchainPaths
from toolpin.tools import conda_archives, journal
from toolpin.tools.caches import Caches
from toolpin.tools.package_cache import download_size, stem
from toolpin.tools.pixi.markers import mark_unfinished, moved_from
from toolpin.tools.pixi.run import Pixi
from toolpin.workspace import jobs, layout
from toolpin.workspace.model import Workspace


def install(
    workspace: Workspace,
    locked: Locked,
    paths: ToolchainPaths,
    pixi: Pixi,
    what: str,
    *,
    offline: bool,
) -> None:
    """All but the PyPI packages that are built from source. Messages call the environment `what`.

    The environment is left as it is until every file has been downloaded and checked.
    """
    prefix, caches = paths.compilers, workspace.caches
    record = layout.install_record(workspace.root, locked.environment)
    may_be_damaged = not record.exists() or bool(journal.read(prefix))
    recovery.finish(prefix)

    due, wheels = _due(locked, prefix), PypiInstall(workspace, locked, paths, offline=offline)
    _require_space(what, due, prefix, caches)
    conda_archives.obtain(caches, workspace.connection, due, offline=offline)
    has_work = bool(wheels.obtain() or due)

    record.unlink(missing_ok=True)
    jobs.protect(prefix, lambda: leaving(workspace, locked, paths))  # One may have started since.
    layout.state(prefix).mkdir(parents=True, exist_ok=True)
    jobs.prepare(prefix)
    mark_unfinished(prefix)
    origin.note(prefix)
    with console.progress(f"Installing {what}" if has_work else f"Checking {what}"):
        # Packages can share a file, so one that goes can take it from one that stays.
        may_be_damaged |= wheels.remove_outdated()
        present = {one.stem for one in prefix.glob("conda-meta/*.json")}
        has_surplus = bool(present - {*map(stem, locked.conda.values())})
        if due or has_surplus:
            _link(workspace, locked, prefix, due)
        if present and (may_be_damaged or has_surplus):
            damaged = [locked.conda[n] for n in conda_meta.damaged(prefix) & locked.conda.keys()]
            conda_archives.obtain(caches, workspace.connection, damaged, offline=offline)
            if damaged:
                _link(workspace, locked, prefix, damaged)
            wheels.remove_damaged()
        if locked.conda_sources:
            pixi.build_conda_packages(locked, offline=offline)
        wheels.install()
    executables.note(prefix, ())


def leaving(workspace: Workspace, locked: Locked, paths: ToolchainPaths) -> set[str]:
    """The installed packages that `install` would remove or replace."""
    prefix = paths.compilers
    present = {one.stem.rsplit("-", 2)[0] for one in prefix.glob("conda-meta/[!.]*.json")}
    staying = {*locked.conda, *locked.conda_sources}
    staying -= {one.name.normalized for one in _due(locked, prefix)}
    wheels = PypiInstall(workspace, locked, paths, offline=True).outdated()
    return (present if moved_from(prefix) else present - staying) | {one.name for one in wheels}


def _due(locked: Locked, prefix: Path) -> list[RepoDataRecord]:
    """With another Python, the pure Python packages move to another folder."""
    due = {n for n, one in locked.conda.items() if not conda_archives.is_installed(one, prefix)}
    if "python" in due:
        series = ".".join(str(locked.conda["python"].version).split(".")[:2])
        if not any(prefix.glob(f"conda-meta/python-{series}.*.json")):
            due |= {name for name, one in locked.conda.items() if one.noarch.python}
    return [locked.conda[name] for name in sorted(due)]


def _link(
    workspace: Workspace, locked: Locked, prefix: Path, due: Collection[RepoDataRecord]
) -> None:
    names, every = [one.name.normalized for one in due], locked.conda.values()
    caches, connection = workspace.caches, workspace.connection
    staying = {*locked.conda, *locked.conda_sources} - {*names}
    going = (path for one in conda_meta.records(prefix, but=staying) for path in one.paths)
    with journal.changing(prefix, going):
        conda_archives.link(caches, connection, every, prefix, names, locked.conda_sources)
        conda_meta.remove_unused_copies(prefix)
    executables.note(prefix, [*map(stem, due)])


def _require_space(what: str, due: list[RepoDataRecord], prefix: Path, caches: Caches) -> None:
    # On one disk the prefix is hard links into the cache; on another, a copy.
    copied = 0 if disk_space.on_one_disk(caches.root, prefix) else sum(r.size or 0 for r in due)
    disk_space.require(
        f"installing {what}",
        (caches.root, download_size(caches, due) * disk_space.UNPACKED),
        (prefix, copied * disk_space.UNPACKED),
    )
