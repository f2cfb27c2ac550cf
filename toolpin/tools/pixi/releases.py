"""The releases of pixi that toolpin runs, and every way in which it treats them differently."""

from collections.abc import Mapping
from dataclasses import dataclass

from rattler import VersionSpec
from rattler.exceptions import InvalidVersionSpecError

from toolpin.documents.manifest.model import CONDA, Manifest
from toolpin.toolchain.versions import release, satisfies

TESTED = "0.69.0"
"""The release that the tests run. Users get this one, unless their manifest needs another."""
_KNOWN_SERIES = range(69, 78)
"""Those whose lock format py-rattler reads, and whose messages `messages.py` understands."""
KNOWN = f">={TESTED},<0.{_KNOWN_SERIES.stop}"


@dataclass(frozen=True)
class Release:
    version: str

    def _is_from(self, version: str) -> bool:
        return release(self.version) >= release(version)

    @property
    def warns_of_system_requirements(self) -> bool:
        """Whether each command prints a framed warning about that table of the toolchain's."""
        return self._is_from("0.71")

    @property
    def reads_platform_rows(self) -> bool:
        """Whether it finds the packages under a row such as `p1`. Else it finds none."""
        return self._is_from("0.71")

    @property
    def overlays_name_map(self) -> bool:
        """Whether it asks a third party for the names that a map's file lacks."""
        return self._is_from("0.71")


@dataclass(frozen=True)
class Need:
    """Which releases can read a manifest."""

    spec: str = f">={TESTED}"
    why: str = ""

    @classmethod
    def of(cls, manifest: Manifest) -> "Need":
        needs = [(f">={version}", form) for version, form in _newer_forms(manifest)]
        if required := manifest.workspace.get("requires-pixi"):
            try:
                needs.append((str(VersionSpec(str(required))), "`requires-pixi`"))
            except InvalidVersionSpecError:
                raise manifest.wrong("requires-pixi", "a version such as `>=0.72`") from None
        specs = [f"({spec})" if "|" in spec else spec for spec, _ in needs]
        whole = ",".join(dict.fromkeys([cls.spec, *specs]))
        newer = (f"{form} needs pixi {spec}" for spec, form in needs if not satisfies(TESTED, spec))
        return cls(whole, "; ".join(newer))

    @property
    def choices(self) -> list[str]:
        """The releases to look for, best first. One that nobody has read comes last."""
        if self.allows(TESTED):
            return [f"=={TESTED}"]
        known = (f"0.{series}.{patch}" for series in _KNOWN_SERIES for patch in range(10))
        return [*([f"{KNOWN},{self.spec}"] if any(map(self.allows, known)) else []), self.spec]

    def allows(self, version: str) -> bool:
        return satisfies(version, self.spec)


def _newer_forms(manifest: Manifest) -> list[tuple[str, str]]:
    """What the manifest uses that the tested pixi refuses, with the release that brought it."""
    name_map = manifest.workspace.get("conda-pypi-map", {})
    places = name_map.values() if isinstance(name_map, Mapping) else [name_map]
    names = {name for one in manifest.environments for name in manifest.features(one)}
    features = [*map(manifest.feature, names)]
    targets = [manifest.table(one, "target") for one in features]
    tables = [*features, *(manifest.table(one, name) for one in targets for name in one)]
    specs = [spec for table in tables for spec in manifest.table(table, CONDA).values()]
    forms = {
        ("0.71", "a table in `platforms`"): manifest.has_platform_tables,
        ("0.71", "this form of `conda-pypi-map`"): not all(isinstance(p, str) for p in places),
        ("0.71", "a target with `*`"): any("*" in name for one in targets for name in one),
        ("0.73", "`workspace = true`"): any(
            isinstance(one, Mapping) and "workspace" in one for one in specs
        ),
        ("0.74", "content inside `[environments]`"): any(map(manifest.is_inline, names)),
    }
    return [form for form, is_used in forms.items() if is_used]
