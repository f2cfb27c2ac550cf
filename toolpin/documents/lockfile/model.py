"""Reading `pixi.lock`."""

import functools
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import rattler
from rattler.exceptions import ParseCondaLockError

from toolpin import yaml
from toolpin.documents.lockfile import build_requirements, platform_rows
from toolpin.documents.lockfile.build_requirements import Build, Builds, Tool
from toolpin.errors import ToolpinError
from toolpin.toolchain import packages
from toolpin.toolchain.packages import PackageSet, PypiPackage

NEWEST_FORMAT = 7


@dataclass(frozen=True)
class Locked(PackageSet):
    """One environment on one platform."""

    environment: str
    conda_sources: Sequence[str] = ()
    """The conda packages that pixi builds from source. They are not among `conda`."""
    builds: Mapping[str, Build] = field(default_factory=dict)
    """The build requirements of each source package. They are not among `pypi`."""

    @property
    def size(self) -> int:
        return sum(record.size or 0 for record in self.conda.values())

    @functools.cached_property
    def source_packages(self) -> list[str]:
        """The PyPI packages that installing will build."""
        return sorted(n for n, one in self.pypi.items() if not one.location.is_wheel)

    @property
    def tools(self) -> list[Tool]:
        """The build requirements of all its source packages."""
        return [tool for name in sorted(self.builds) for tool in self.builds[name].tools]

    def without_folders(self) -> "Locked":
        """Without the PyPI packages in local folders. Those need not exist."""
        places = {name: one.location for name, one in self.pypi.items()}
        kept = (name for name, place in places.items() if place.kind != "path" or place.is_archive)
        return replace(self, pypi={name: self.pypi[name] for name in kept})


class Conflicted(ToolpinError):
    """git has left both sides of a merge in the file."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"`{path}` has a merge conflict",
            hint="`toolpin lock` resolves it, and keeps the versions on which both sides agree",
        )


class Lock:
    def __init__(self, text: str, path: Path) -> None:
        self.given = text
        self.text = text
        """With each platform named after its subdir."""
        if re.search(r"^<{7,} ", text, re.MULTILINE):
            raise Conflicted(path)
        version = re.search(r"^version: *(\d{1,9})", text, re.MULTILINE)
        if version and int(version[1]) > NEWEST_FORMAT:
            raise ToolpinError(
                f"`{path}` has format {version[1]}, from a newer pixi; this toolpin reads up to "
                f"{NEWEST_FORMAT}",
                hint="upgrade toolpin",
            )
        yaml.require_within_limits(text, path)
        self._path, self.builds = path, build_requirements.read(text, path)
        self._file = _parsed(text, path)
        rows = (row for _, one in self._file.environments() for row in one.platforms())
        if any(row.name != str(row.subdir) for row in rows):
            plain = platform_rows.plain(yaml.load_typed(text))
            self.text = in_pixis_layout(yaml.dump(plain), path)
            self._file = _parsed(self.text, path)

    @functools.cached_property
    def _parts(self) -> dict[tuple[str, str], Locked]:
        def order(row: rattler.LockPlatform) -> tuple[str, bool]:
            return str(row.subdir), not platform_rows.has_cuda(row.virtual_packages)

        parts: dict[tuple[str, str], Locked] = {}
        for name, environment in sorted(self._file.environments(), key=lambda pair: pair[0]):
            for platform in sorted(environment.platforms(), key=order):
                conda = environment.conda_repodata_records_for_platform(platform) or []
                listed = environment.pypi_packages_for_platform(platform) or []
                pypi = {one.name: PypiPackage(one) for one in listed}
                every = environment.packages(platform) or []
                built = [p.name for p in every if isinstance(p, rattler.CondaLockedSourcePackage)]
                subdir = str(platform.subdir)
                builds = self.builds.get((name, subdir), {})
                locked = Locked(subdir, packages.by_name(conda), pypi, name, built, builds)
                parts.setdefault((name, locked.platform), locked)
        return parts

    def with_builds(self, builds: Builds) -> "Lock":
        return Lock(build_requirements.written(self.given, builds), self._path)

    def all(self) -> list[Locked]:
        return list(self._parts.values())

    def get(self, environment: str, platform: str) -> Locked | None:
        return self._parts.get((environment, platform))


def _parsed(text: str, path: Path) -> rattler.LockFile:
    return _parsed_once(build_requirements.without(text), path)


@functools.lru_cache(maxsize=4)
def _parsed_once(text: str, path: Path) -> rattler.LockFile:
    """While a lock changes, most steps hand back a text that an earlier one has read."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        try:
            return rattler.LockFile.from_path(Path(file.name))
        except ParseCondaLockError as error:
            raise ToolpinError(
                f"`{path}` is damaged: {str(error).splitlines()[0][:300]}",
                hint="restore it from version control, or delete it to lock again",
            ) from error


def in_pixis_layout(text: str, path: Path) -> str:
    with tempfile.NamedTemporaryFile() as file:
        _parsed(text, path).to_path(Path(file.name))
        return Path(file.name).read_text("utf-8") + build_requirements.part(text)
