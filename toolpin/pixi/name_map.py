"""`conda-pypi-map.json`, which tells pixi the PyPI name of each conda package.

Workaround: before 0.71 (#6333), pixi takes such a map only from a file, and assumes that other
names are the same on both sides only for a channel called conda-forge.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin import files
from toolpin.errors import ToolpinError
from toolpin.manifest import tool_table
from toolpin.manifest.draft import Draft
from toolpin.manifest.model import DEFAULT_CHANNEL, Manifest
from toolpin.toolchain import pypi_names
from toolpin.toolchain.versions import major

FILE = "conda-pypi-map.json"
KEY = "conda-pypi-map"
_IS_PYPI_NAME = re.compile(r"[a-z0-9]([\w.-]*[a-z0-9])?").fullmatch


def declare(manifest: Draft, channels: Iterable[str]) -> None:
    """Name the map for `channels`, unless the user has one. Else pixi asks a third party."""
    if not manifest.workspace.get(KEY) or is_declared(manifest):
        manifest.update([manifest.workspace_key], {KEY: dict.fromkeys(channels, FILE)})


def is_declared(manifest: Manifest) -> bool:
    """Whether the manifest names toolpin's map, and not one of the user's."""
    return set(manifest.table(manifest.workspace, KEY).values()) == {FILE}


def read(manifest: Manifest) -> dict[str, str | None]:
    """The workspace's map. If the file is missing, what `ensure` would write."""
    if (path := manifest.root / FILE).exists():
        try:
            return dict(json.loads(files.read_text(path)))
        except (ValueError, TypeError) as error:
            raise ToolpinError(
                f"`{path}` is not a JSON object: {error}",
                hint="fix it, or delete it so that toolpin writes it again",
            ) from error
    features = (manifest.feature(tool_table.feature_name(o)) for o in tool_table.owners(manifest))
    cudas = (manifest.table(one, "system-requirements").get("cuda") for one in features)
    cuda = next(filter(None, cudas), None)
    return pypi_names.differing(major(str(cuda)) if cuda else None)


def ensure(manifest: Manifest, folder: Path) -> None:
    """Write the map into `folder` if it is missing. The user may have added to an existing one."""
    if is_declared(manifest) and not (folder / FILE).exists():
        files.write(folder / FILE, json.dumps(read(manifest), indent=1, sort_keys=True) + "\n")


def needs_every_name(manifest: Manifest) -> bool:
    return is_declared(manifest) and set(manifest.workspace[KEY]) != {DEFAULT_CHANNEL}


def write_with(manifest: Manifest, conda_names: Iterable[str], folder: Path) -> None:
    """Write a copy of the map into `folder` that also lists the names that are the same."""
    same = {name: name for name in conda_names if _IS_PYPI_NAME(name)}
    (folder / FILE).unlink()
    files.write(folder / FILE, json.dumps(same | read(manifest)))


def labelled(manifest: Manifest, lock: str) -> str:
    """The text `lock`, with the PyPI name of each conda package that lacks one.

    Workaround: with a custom map, pixi does not label the packages that were locked before the
    first PyPI dependency, and would lock each of them a second time. No fix is known.
    """
    if not is_declared(manifest):
        return lock
    names = read(manifest)

    def label(entry: re.Match[str]) -> str:
        name = entry[1].rsplit("-", 2)[0]
        if "\n  purls:" in entry[0]:
            return entry[0]
        pypi = names.get(name, name if _IS_PYPI_NAME(name) else None)
        return f"{entry[0]}  purls: [{f'pkg:pypi/{canonicalize_name(pypi)}' if pypi else ''}]\n"

    return re.sub(r"(?m)^- conda: .*/([^/\n]+)\n(?:  .*\n)*", label, lock)
