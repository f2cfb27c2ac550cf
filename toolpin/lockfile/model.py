"""Reading `pixi.lock`."""

import functools
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import rattler
from rattler.exceptions import ParseCondaLockError

from toolpin.errors import ToolpinError
from toolpin.toolchain import packages
from toolpin.toolchain.packages import PackageSet

NEWEST_FORMAT = 7


@dataclass(frozen=True)
class Locked(PackageSet):
    """One environment on one platform."""

    environment: str

    @property
    def size(self) -> int:
        return sum(record.size or 0 for record in self.conda.values())

    def is_local(self, name: str) -> bool:
        return not re.match(r"[\w+]+://", self.pypi[name].location)

    @property
    def source_packages(self) -> list[str]:
        """The PyPI packages that installing will build."""
        places = {name: one.location.partition("#")[0] for name, one in self.pypi.items()}
        return sorted(name for name, place in places.items() if not place.endswith(".whl"))


class Lock:
    def __init__(self, text: str, path: Path) -> None:
        self.text = text
        version = re.search(r"^version: *(\d+)", text, re.MULTILINE)
        if version and int(version[1]) > NEWEST_FORMAT:
            raise ToolpinError(
                f"`{path}` has format {version[1]}, from a newer pixi; this toolpin reads up to "
                f"{NEWEST_FORMAT}",
                hint="upgrade toolpin",
            )
        with tempfile.TemporaryDirectory() as folder:
            clean = Path(folder, "pixi.lock")
            clean.write_text(text, "utf-8")
            try:
                self._file = rattler.LockFile.from_path(clean)
            except ParseCondaLockError as error:
                raise ToolpinError(
                    f"`{path}` is damaged: {str(error).splitlines()[0]}",
                    hint="restore it from version control, or delete it to lock again",
                ) from error

    @functools.cached_property
    def _parts(self) -> dict[tuple[str, str], Locked]:
        parts: dict[tuple[str, str], Locked] = {}
        for name, environment in sorted(self._file.environments(), key=lambda pair: pair[0]):
            for platform in sorted(environment.platforms(), key=lambda one: one.name):
                conda = environment.conda_repodata_records_for_platform(platform) or []
                pypi = {p.name: p for p in environment.pypi_packages_for_platform(platform) or []}
                locked = Locked(str(platform.subdir), packages.by_name(conda), pypi, name)
                parts.setdefault((name, locked.platform), locked)
        return parts

    def all(self) -> list[Locked]:
        return list(self._parts.values())

    def get(self, environment: str, platform: str) -> Locked | None:
        return self._parts.get((environment, platform))
