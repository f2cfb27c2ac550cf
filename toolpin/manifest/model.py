"""Reading a workspace's manifest: `pixi.toml`, or pixi's tables in a pyproject."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from toolpin import files, toml
from toolpin.errors import ToolpinError, did_you_mean
from toolpin.toolchain.versions import minor, release

DEFAULT = "default"
DEFAULT_CHANNEL = "conda-forge"
CONDA, PYPI = "dependencies", "pypi-dependencies"
Table = Mapping[str, Any]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "mo": 2_630_016, "y": 31_557_600}


class Manifest:
    """The text of a manifest, which need not be on disk yet, and what it says to pixi."""

    def __init__(self, path: Path, text: str, data: dict[str, Any] | None = None) -> None:
        self.path = path
        self.root = path.parent
        self.lock_path = self.root / "pixi.lock"
        self._text = text
        self.data = toml.parse(text, path) if data is None else data

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        return cls(path, files.read_text(path))

    @classmethod
    def new(cls, folder: Path) -> "Manifest":
        """A manifest with no channels, platforms or dependencies."""
        # pixi puts the name into the path of a detached environment, where compilers must read it.
        name = re.sub(r"[^a-z0-9_]+", "-", folder.name.lower()).strip("-")[:40] or "workspace"
        workspace = f'[workspace]\nname = "{name}"\nchannels = []\nplatforms = []\n'
        return cls(folder / "pixi.toml", f"{workspace}\n[dependencies]\n\n[tasks]\n")

    @property
    def text(self) -> str:
        return self._text

    @property
    def pixi_keys(self) -> tuple[str, ...]:
        """The keys that lead to pixi's tables."""
        return ("tool", "pixi") if self.path.name == "pyproject.toml" else ()

    @property
    def pixi(self) -> Table:
        return self.table(self.data, *self.pixi_keys)

    @property
    def project(self) -> Table:
        """A pyproject's `[project]`, whose requirements pixi takes as well."""
        return self.table(self.data, "project") if self.pixi_keys else {}

    @property
    def workspace_key(self) -> str:
        return "project" if "project" in self.pixi and "workspace" not in self.pixi else "workspace"

    @property
    def workspace(self) -> Table:
        return self.table(self.pixi, self.workspace_key)

    @property
    def name(self) -> str:
        named = self.workspace.get("name") or self.table(self.data, "project").get("name")
        return str(named or self.root.name)

    @property
    def environments(self) -> list[str]:
        return list(dict.fromkeys([DEFAULT, *self.table(self.pixi, "environments")]))

    def require(self, environment: str) -> None:
        if environment != DEFAULT and environment not in self.table(self.pixi, "environments"):
            raise ToolpinError(
                f"the workspace has no environment `{environment}`",
                hint=did_you_mean(environment, self.environments)
                or f"it has {', '.join(self.environments)}; `toolpin init -e NAME` adds one",
            )

    def feature_names(self, environment: str) -> list[str]:
        """The named features of an environment, without the default one."""
        entries = self.table(self.pixi, "environments")
        if isinstance(entry := entries.get(environment), Mapping):
            return self.strings(entry, "features")
        return self.strings(entries, environment)

    def features_key(self, environment: str) -> list[str]:
        """The keys that lead to the list of an environment's features."""
        entry = self.table(self.pixi, "environments").get(environment)
        return ["environments", environment, *(["features"] if isinstance(entry, Mapping) else [])]

    def feature(self, name: str) -> Table:
        return self.pixi if name == DEFAULT else self.table(self.pixi, "feature", name)

    def features(self, environment: str) -> list[str]:
        """All features of an environment; where they differ, the earlier one wins."""
        entry = self.table(self.pixi, "environments").get(environment)
        alone = isinstance(entry, Mapping) and entry.get("no-default-feature")
        return self.feature_names(environment) + ([] if alone else [DEFAULT])

    def sections(self, feature: str, platform: str, *keys: str) -> Iterator[Table]:
        """A feature's tables at `keys` that apply on `platform`, from general to specific."""
        table = self.feature(feature)
        yield self.table(table, *keys)
        for selector in ("unix", "linux", platform):
            yield self.table(table, "target", selector, *keys)

    def platforms(self, environment: str) -> list[str]:
        platforms = self.strings(self.workspace, "platforms")
        for name in self.feature_names(environment):
            if "platforms" in (feature := self.feature(name)):
                platforms = [one for one in platforms if one in self.strings(feature, "platforms")]
        return platforms

    def channels(self, environment: str) -> list[str]:
        tables = [*map(self.feature, self.feature_names(environment)), self.workspace]
        ranked = []
        for table in tables:
            entries = table.get("channels", [])
            if not isinstance(entries, list):
                raise self.wrong("channels", "a list")
            for entry in entries:
                full = entry if isinstance(entry, Mapping) else {"channel": entry}
                if not isinstance(full.get("priority", 0), int) or "channel" not in full:
                    raise self.wrong("channels", "a list of channel names")
                ranked.append((-full.get("priority", 0), str(full["channel"])))
        return list(dict.fromkeys(name for _, name in sorted(ranked, key=lambda pair: pair[0])))

    def dependencies(self, feature: str, platform: str, kind: str = CONDA) -> Table:
        sections = self.sections(feature, platform, kind)
        return {name: spec for section in sections for name, spec in section.items()}

    def pypi_dependencies(self, environment: str) -> Table:
        """An environment's PyPI dependencies, on all its platforms."""
        return {
            name: value
            for platform in self.platforms(environment)
            for feature in self.features(environment)
            for name, value in self.dependencies(feature, platform, PYPI).items()
        }

    @property
    def logins(self) -> dict[str, str]:
        """The credentials in the manifest's URLs, by origin. The lock's URLs have none."""
        return dict(_logins(self.pixi))

    def declared_glibc(self, features: Iterable[str]) -> str | None:
        """The newest glibc that these features' `system-requirements` declare, as pixi takes it."""
        declared = (self.table(self.feature(name), "system-requirements") for name in features)
        entries = [table["libc"] for table in declared if "libc" in table]
        versions = [one.get("version") if isinstance(one, Mapping) else one for one in entries]
        return max((minor(str(version)) for version in versions), key=release, default=None)

    def solve_group(self, environment: str) -> list[str]:
        """The environments that pixi solves together with this one, itself included."""
        groups = {
            name: entry.get("solve-group")
            for name, entry in self.table(self.pixi, "environments").items()
            if isinstance(entry, Mapping)
        }
        own = groups.get(environment)
        return [name for name, group in groups.items() if group == own] if own else [environment]

    def group_features(self, environment: str) -> list[str]:
        """The features of every environment that is solved together with this one."""
        members = self.solve_group(environment)
        return list(dict.fromkeys(one for name in members for one in self.features(name)))

    def tasks(self, environment: str, platform: str) -> list[str]:
        return [
            name
            for feature in self.features(environment)
            for section in self.sections(feature, platform, "tasks")
            for name in section
        ]

    @property
    def exclude_newer(self) -> datetime | None:
        """The cutoff as pixi reads it: a moment, a day (which it includes), or an age."""
        if "exclude-newer" not in self.workspace:
            return None
        text = str(self.workspace["exclude-newer"]).strip()
        if re.fullmatch(r"(\d+\s*[a-zA-Z]+\s*)+", text):
            seconds = 0
            for count, unit in re.findall(r"(\d+)\s*([a-zA-Z]+)", text):
                key = "mo" if unit == "M" or unit.startswith("mo") else unit[0]
                seconds += int(count) * _SECONDS.get(key, 0)
            return datetime.now(timezone.utc) - timedelta(seconds=seconds)
        try:
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        except ValueError:
            raise self.wrong("exclude-newer", "a date such as `2026-01-31`") from None
        moment = moment.replace(tzinfo=moment.tzinfo or timezone.utc)
        return moment + timedelta(days=len(text) == len("2026-01-31"))

    def table(self, table: Table, *keys: str) -> Table:
        for key in keys:
            table = table.get(key, {})
            if not isinstance(table, Mapping):
                raise self.wrong(key, "a table")
        return table

    def strings(self, table: Table, key: str) -> list[str]:
        value = table.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self.wrong(key, "a list of strings")
        return value

    def wrong(self, key: str, expected: str) -> ToolpinError:
        return ToolpinError(f"`{key}` in `{self.path}` must be {expected}", hint="fix that entry")


def _logins(value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _logins(item)
    elif isinstance(value, str) and value.startswith(("http://", "https://")):
        parts = urlsplit(value)
        login, _, host = parts.netloc.rpartition("@")
        if login:
            yield f"{parts.scheme}://{host}", login
