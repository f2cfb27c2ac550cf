"""The wheels of an install: which are due, and which must go."""

import json
from pathlib import Path

from packaging.utils import canonicalize_version

from toolpin import credentials, files
from toolpin.documents.lockfile.model import Locked
from toolpin.errors import ToolpinError
from toolpin.toolchain.packages import PypiPackage
from toolpin.toolchain.paths import ToolchainPaths
from toolpin.tools.uv import distributions
from toolpin.tools.uv.distributions import INSTALLER, Distribution
from toolpin.workspace import layout, pypi_files
from toolpin.workspace.model import Workspace


class PypiInstall:
    """A version does not tell which file a package came from, so toolpin notes that."""

    def __init__(
        self, workspace: Workspace, locked: Locked, paths: ToolchainPaths, *, offline: bool
    ) -> None:
        self._workspace, self._locked, self._paths = workspace, locked, paths
        self._offline, self._sources = offline, set(locked.source_packages)
        self._files = {file.name: file for file in pypi_files.of(workspace, locked)}
        self._wanted = {name: origin(one) for name, one in locked.pypi.items()}
        self._noted = noted_origins(paths.compilers)
        self._obtained: set[str] = set()

    def _is_valid(self, one: Distribution) -> bool:
        if one.name not in self._wanted or one.info.parent != self._paths.site_packages:
            return False
        if one.name in self._sources:  # Their own step judges them.
            return True
        version = distributions.name_and_version(one.info)[1]
        return (
            self._noted.get(one.name) == self._wanted[one.name]
            and one.installer == INSTALLER
            and is_same_release(version, self._locked.pypi[one.name].version)
        )

    def _due(self) -> list[str]:
        valid = {one.name for one in self._present() if self._is_valid(one)}
        return sorted(self._wanted.keys() - self._sources - valid)

    def _present(self) -> list[Distribution]:
        return distributions.every(self._paths.compilers) if self._wanted or self._noted else []

    def obtain(self) -> list[str]:
        """Download and check the files of the wheels that are due, and return their names."""
        due = self._due()
        if absent := [name for name in due if name not in self._files]:
            place = self._locked.pypi[absent[0]].location.address
            raise ToolpinError(f"the locked file `{place}` is missing", hint="restore it")
        # A source archive is checked whenever the lock has another than last time.
        changed = (name for name in self._sources if self._noted.get(name) != self._wanted[name])
        names = {*due, *changed} & self._files.keys() - self._obtained
        wanted = [self._files[name] for name in sorted(names)]
        pypi_files.obtain(self._workspace.connection, wanted, offline=self._offline)
        self._obtained |= names
        return due

    def outdated(self) -> list[Distribution]:
        """What the lock no longer has, or has another file of."""

        def is_managed(one: Distribution) -> bool:
            """What pip has installed stays, unless the lock has that name."""
            is_locked = one.name in self._wanted and one.installer != "conda"
            return is_locked or one.installer == INSTALLER

        present = distributions.every(self._paths.compilers)
        return [one for one in present if is_managed(one) and not self._is_valid(one)]

    def remove_outdated(self) -> bool:
        """Says if there was any."""
        distributions.uninstall(self._paths, leaving := self.outdated())
        return bool(leaving)

    def remove_damaged(self) -> None:
        """Take out packages that have lost files. One that goes may share some with another."""
        ours = (one for one in self._present() if one.installer == INSTALLER)
        if damaged := [one for one in ours if not one.is_whole]:
            distributions.uninstall(self._paths, damaged)
            self.remove_damaged()

    def install(self) -> None:
        workspace, due = self._workspace, self.obtain()
        if due:
            places = {name: self._locked.pypi[name].location for name in due}
            distributions.install(
                self._paths,
                {
                    self._files[name].path: distributions.direct_url(place, workspace.root)
                    for name, place in places.items()
                },
                workspace.caches.unpacked_wheels,
                copy=workspace.connection.config.allow_hard_links is False,
            )
        files.write(_origins_file(self._paths.compilers), json.dumps(self._wanted))


def is_same_release(installed: str, locked: str) -> bool:
    """A build may have another local version, such as `+cu121`, than its file's name tells."""
    first, second = (canonicalize_version(one.partition("+")[0]) for one in (installed, locked))
    return first == second


def origin(package: PypiPackage) -> str:
    """What tells the locked file of a package from any other."""
    return package.sha256 or package.md5 or credentials.public(package.location.text)


def noted_origins(prefix: Path) -> dict[str, str]:
    """Without these, the next install replaces every wheel."""
    try:
        return dict(json.loads(_origins_file(prefix).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _origins_file(prefix: Path) -> Path:
    return layout.state(prefix) / "pypi-origins-v2.json"
