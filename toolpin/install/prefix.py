"""Where an environment is installed: a path at which compilers work."""

import json
import os
import re
import shutil
from pathlib import Path

import tomlkit

from toolpin import console, files
from toolpin.errors import ToolpinError
from toolpin.locking import commit
from toolpin.manifest.model import Manifest
from toolpin.pixi.binary import find_pixi
from toolpin.pixi.run import Pixi
from toolpin.workspace import layout

_LONGEST = 200


def suits_compilers(prefix: Path) -> bool:
    """conda's g++ and activation scripts paste the prefix unquoted, into room for 255 bytes."""
    plain = re.fullmatch(r"[\w./+@-]+", str(prefix)) is not None
    return plain and len(os.fsencode(prefix)) <= _LONGEST


def planned_prefix(manifest: Manifest, environment: str) -> Path:
    """Inside the workspace where its path allows, else detached, in pixi's cache."""
    commit.make_readable(manifest)
    pixi = Pixi(find_pixi(manifest), manifest.path)
    if suits_compilers(prefix := ask_pixi(pixi, environment)):
        return prefix
    path = layout.own_folder(manifest.root) / "config.toml"
    config = tomlkit.parse(files.read_text(path) if path.exists() else "")
    config["detached-environments"] = True
    files.write(path, tomlkit.dumps(config))
    if not suits_compilers(prefix := ask_pixi(pixi, environment)):
        raise ToolpinError(
            f"compilers do not work in `{prefix}`: the path is too long, or holds a space or sign",
            hint="give the workspace a plain `name` in the manifest, and point `PIXI_CACHE_DIR` "
            "at a plain path",
        )
    console.note(f"compilers do not work in this folder's path, so the prefix is `{prefix}`")
    return prefix


def ask_pixi(pixi: Pixi, environment: str) -> Path:
    pixi.check_manifest()
    info = json.loads(pixi.run(["info", "--json"], "read the manifest"))
    prefixes = {entry["name"]: entry["prefix"] for entry in info["environments_info"]}
    return Path(prefixes[environment])


def drop_if_moved(prefix: Path) -> None:
    """A prefix has its own path written into its files, so a moved or copied one is made anew."""
    marker = prefix / "conda-meta" / "pixi_env_prefix"
    if marker.exists() and Path(marker.read_text().strip()).resolve() != marker.parent.resolve():
        console.note("the workspace has moved, so its environment is made anew")
        doomed = prefix.with_name(f".{prefix.name}.moved")
        shutil.rmtree(doomed, ignore_errors=True)
        prefix.rename(doomed)
        shutil.rmtree(doomed)


def forget_half_removed(prefix: Path) -> None:
    """pixi removes a package's files first and its record last, and trusts the record."""
    (prefix / "conda-meta" / ".pixi-environment-fingerprint").unlink(missing_ok=True)
    for record in prefix.glob("conda-meta/*.json"):
        try:
            names = json.loads(record.read_bytes())["files"]
        except (ValueError, KeyError, TypeError):
            names = None
        if names is None or not all(os.path.lexists(f"{prefix}/{name}") for name in names):
            record.unlink()
