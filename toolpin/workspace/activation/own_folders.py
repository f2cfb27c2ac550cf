"""Where this user's loaders can build on this machine. An image asks that at each of its starts."""

import os
import pwd
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from toolpin import folders
from toolpin.system import resources

VARIABLE = "TORCH_EXTENSIONS_DIR"


def extensions(state: Path, key: str) -> Path:
    """In the environment's `state`, or else in the user's cache, or else in a temporary folder."""
    inner = Path("torch_extensions", f"{key}-{resources.cpu_type()}")
    lasting = (lambda: state, folders.cache, lambda: folders.cache_home() / "toolpin")
    return _first_usable(inner, *lasting) or state / inner


def _first_usable(inner: Path, *lasting: Callable[[], Path]) -> Path | None:
    """`inner`, at a place that can be written, and from which a library may load."""
    temporary: list[Callable[[], Path]] = [folders.private, lambda: folders.private("/var/tmp")]
    for place in (*lasting, *temporary):
        with suppress(OSError, RuntimeError):  # The second, if the user has no home.
            folder = place() / inner
            there = next(one for one in (folder, *folder.parents) if os.path.exists(one))
            if os.access(there, os.W_OK) and not os.statvfs(there).f_flag & os.ST_NOEXEC:
                return folder
    return None


def main(state: str, key: str) -> None:
    """Print the shell's code for what the user has not set."""
    given, home = dict[str, str](), os.path.expanduser("~")
    # Many loaders build in the home folder. A container has none for a user that it does not know.
    is_missing = not os.path.isdir(home) or (home == "/" and not os.access(home, os.W_OK))
    if is_missing and (own := _first_usable(Path("home"))):
        own.mkdir(exist_ok=True)
        os.environ["HOME"] = given["HOME"] = str(own)
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:  # torch names a cache after the user.
        given["USER"] = os.environ.get("USER") or str(os.getuid())
    given[VARIABLE] = os.environ.get(VARIABLE) or str(extensions(Path(state), key))
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in given.items())
    sys.stdout.buffer.writelines(map(os.fsencode, lines))
