"""What to change when a folder cannot be written."""

import os
import re
import shlex
from pathlib import Path

from toolpin import folders
from toolpin.tools.caches import Caches

_REFUSED = re.compile(r"Permission denied|Read-only file system|Operation not permitted")


def hint_for(path: Path) -> str | None:
    """`None` for a path that toolpin has not chosen."""
    path, elsewhere = path.absolute(), "a folder that you can write to"
    if ".pixi" in path.parts and not path.is_relative_to(Path.home() / ".pixi"):
        own = Path(*path.parts[: path.parts.index(".pixi") + 1])
        if not own.exists() or own.stat().st_uid == os.getuid():
            return "copy the workspace to a folder that you can write to"
        return (
            f"its owner can share it with `chmod -R g+rwX {shlex.quote(str(own))}`; with "
            "`umask 002` in everyone's shell it stays shared"
        )
    caches = {"TOOLPIN_CACHE_DIR": folders.cache(), "PIXI_CACHE_DIR": Caches.of().root}
    near = (v for v, one in caches.items() if path.is_relative_to(one) or one.is_relative_to(path))
    if not (variable := next(near, None)):
        return None
    if not os.environ.get(variable) and caches[variable].is_relative_to(folders.cache_home()):
        variable = "XDG_CACHE_HOME"
    return f"set `{variable}` to {elsewhere}"


def hint_in(output: str) -> str | None:
    """The same for the message of a program that has failed."""
    if not _REFUSED.search(output):
        return None
    joined = re.sub(r"(?<=[/-])\n[ │]*", "", output)
    hints = (hint_for(Path(one)) for one in re.findall(r"(?<![\w:/])/[^\s'\"`:]+", joined))
    return next(filter(None, hints), None)
