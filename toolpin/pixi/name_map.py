"""What a workspace needs so that PyPI packages use its torch, and build against it."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from toolpin import files, folders
from toolpin.errors import ToolpinError
from toolpin.locking import constraints
from toolpin.manifest import pypi_names, tool_table
from toolpin.manifest.draft import DEFAULT_CHANNEL, Editor
from toolpin.manifest.model import Manifest
from toolpin.manifest.specs import PYPI
from toolpin.toolchain.versions import major

MAP_FILE = "conda-pypi-map.json"
_MAP_KEY = "conda-pypi-map"
_IS_PYPI_NAME = re.compile(r"[a-z0-9]([\w.-]*[a-z0-9])?").fullmatch


def entries(manifest: Manifest, environment: str) -> Iterator[tuple[str, Any]]:
    for platform in manifest.platforms(environment):
        for feature in manifest.features(environment):
            yield from manifest.dependencies(feature, platform, PYPI).items()


def is_used(manifest: Manifest, environment: str) -> bool:
    """In a `pyproject.toml`, pixi also takes the project's own requirements from PyPI."""
    return bool(manifest.project.get("dependencies") or any(entries(manifest, environment)))


def equip(manifest: Manifest) -> Manifest:
    """`manifest` with a local name map, and with no build isolation where there is a toolchain.

    Without the map, pixi asks a third party's host for one. In isolation, a source package would
    be built against a torch that pip downloads for the purpose.
    """
    using = [name for name in manifest.environments if is_used(manifest, name)]
    editor = Editor(manifest)
    for owner in filter(None, {tool_table.owner_of(manifest, name) for name in using}):
        keys = ["feature", tool_table.feature_name(owner), "pypi-options"]
        if "no-build-isolation" not in manifest.table(manifest.pixi, *keys):
            comment = "Source packages build against the locked torch."
            editor.update(keys, {"no-build-isolation": True}, comment=comment)
    if using and (not manifest.workspace.get(_MAP_KEY) or has_map(manifest)):
        channels = (channel for name in using for channel in manifest.channels(name))
        editor.update([manifest.workspace_key], {_MAP_KEY: dict.fromkeys(channels, MAP_FILE)})
    return editor.manifest


def has_map(manifest: Manifest) -> bool:
    """Whether the manifest names toolpin's map, and not one of the user's."""
    return set(manifest.table(manifest.workspace, _MAP_KEY).values()) == {MAP_FILE}


def ensure_map(manifest: Manifest, folder: Path) -> None:
    """Write the map into `folder` if it is missing. One that is there may have been added to."""
    if has_map(manifest) and not (folder / MAP_FILE).exists():
        features = (
            manifest.feature(tool_table.feature_name(o)) for o in tool_table.owners(manifest)
        )
        cudas = (manifest.table(one, "system-requirements").get("cuda") for one in features)
        cuda = next(filter(None, cudas), None)
        files.write(folder / MAP_FILE, pypi_names.name_map(major(str(cuda)) if cuda else None))


def complete_map(manifest: Manifest, stage: Path) -> None:
    """Spell out the names that are the same on both sides, in a copy of the map.

    pixi assumes that only for the channel called conda-forge, not for a mirror under another name.
    """
    using = [name for name in manifest.environments if is_used(manifest, name)]
    if not has_map(manifest) or set(manifest.workspace[_MAP_KEY]) == {DEFAULT_CHANNEL}:
        return
    same = {
        record.name.normalized: record.name.normalized
        for name in using
        for platform in manifest.platforms(name)
        for record in constraints.conda_packages(manifest, name, platform)
        if _IS_PYPI_NAME(record.name.normalized)
    }
    listed = _read_map(manifest, stage)
    (stage / MAP_FILE).unlink()
    files.write(stage / MAP_FILE, json.dumps(same | listed))


def label_lock(manifest: Manifest, stage: Path) -> None:
    """Name the PyPI twin of each conda package that was locked before anything came from PyPI.

    Given a map of its own, pixi does not go back to those, and would lock each one a second time.
    """
    path = stage / "pixi.lock"
    if not has_map(manifest) or not path.exists():
        return
    twins = _read_map(manifest, stage)

    def label(entry: re.Match[str]) -> str:
        name = entry[1].rsplit("-", 2)[0]
        if "\n  purls:" in entry[0]:
            return entry[0]
        twin = twins.get(name, name if _IS_PYPI_NAME(name) else None)
        return f"{entry[0]}  purls: [{f'pkg:pypi/{canonicalize_name(twin)}' if twin else ''}]\n"

    entries = re.compile(r"^- conda: .*/([^/\n]+)\n(?:  .*\n)*", re.MULTILINE)
    path.write_text(entries.sub(label, path.read_text("utf-8")), "utf-8")


def _read_map(manifest: Manifest, stage: Path) -> dict[str, str | None]:
    try:
        return dict(json.loads(files.read_text(stage / MAP_FILE)))
    except (ValueError, TypeError) as error:
        raise ToolpinError(
            f"`{manifest.root / MAP_FILE}` is not a JSON object: {error}",
            hint="mend it, or delete it to have it written afresh",
        ) from error


def wheel_cache(*identity: object) -> Path:
    """Keep what source packages build apart for each `identity`: pixi would share it all."""
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    return folders.pixi_cache() / "toolpin-wheels" / digest


def build_variables(cache: Path) -> dict[str, str]:
    # setuptools would link whatever an earlier toolchain left in a local package's `build/`.
    files.write(cache / "setuptools.cfg", f"[build]\nbuild_base = build/toolpin-{cache.name}\n")
    return {
        "PIXI_CACHE_PYPI_WHEELS_DIR": str(cache),
        "DIST_EXTRA_CONFIG": str(cache / "setuptools.cfg"),
    }
