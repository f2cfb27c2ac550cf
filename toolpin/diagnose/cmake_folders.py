"""CMake keeps the compilers that it has found in a build folder, whatever `CXX` says later."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from toolpin import console

_COMPILER = re.compile(r"^CMAKE_(?:CXX|CUDA)_COMPILER:\w+=(/.*)", re.MULTILINE)


def caches(here: Path) -> list[Path]:
    """Those in the usual places, and the likeliest one also if it does not exist."""
    patterns = ("CMakeCache.txt", "*build*/CMakeCache.txt", "*build*/*/CMakeCache.txt")
    return [*{here / "build" / "CMakeCache.txt", *(p for one in patterns for p in here.glob(one))}]


def warn_of_other_compilers(here: Path, prefix: Path) -> bool:
    """Says whether there is a folder in which CMake would not use the compilers in `prefix`."""
    stale = []
    for cache in caches(here):
        with suppress(OSError):
            named = _COMPILER.findall(cache.read_text("utf-8", "replace"))
            stale += [cache] if any(not one.startswith(f"{prefix}/") for one in named) else []
    for cache in stale:
        console.warn(
            f"CMake will go on using other compilers in `{cache.parent}`; "
            f"to build there, first run `rm {shlex.quote(str(cache))}`"
        )
    return bool(stale)
