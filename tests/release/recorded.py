"""Comparing today's behaviour with what the first release did."""

import json
import shutil
from pathlib import Path

RELEASES = Path(__file__).parents[1] / "data" / "release"
DATA = RELEASES / "865aef2"
ADDRESS = "http://127.0.0.1:33877"
"""Where the sample workspaces had their channel."""


def copy_workspace(release, folder, site):
    """That release's workspace, with the address of the server `site` in place of its own."""
    shutil.copytree(release / "workspace", folder, dirs_exist_ok=True)
    for name in ("pixi.toml", "pixi.lock"):
        (folder / name).write_text((folder / name).read_text().replace(ADDRESS, site.url))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def recorded(file):
    return json.loads((DATA / "recorded" / f"{file}.json").read_text())


def kept(now, old):
    """`now` without the keys that were added since `old`, at any depth."""
    if isinstance(now, dict) and isinstance(old, dict):
        return {key: kept(now[key], old[key]) for key in old if key in now}
    if isinstance(now, list) and isinstance(old, list) and len(now) == len(old):
        return list(map(kept, now, old))
    return now


def assert_kept(file, name, now):
    old = recorded(file)[name]
    assert kept(now, old) == old


def assert_keys_kept(name, text):
    """Every key that this JSON had is still there, with values of the same types."""
    types = {}
    for path, value in _walk("", json.loads(text)):
        types.setdefault(path, set()).add(type(value).__name__.replace("NoneType", "null"))
    assert_kept("json", name, {path: " or ".join(sorted(types[path])) for path in types})


def _walk(path, value):
    yield path or ".", value
    if isinstance(value, dict):
        for key, inner in value.items():
            # Which variables are listed depends on those outside.
            yield from _walk(f"{path}.{'*' if path == '.environment_variables' else key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _walk(f"{path}[]", inner)
