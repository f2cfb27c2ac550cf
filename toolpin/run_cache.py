"""Repeating `toolpin run` from a cached activation.

An entry lists everything that the activation depended on, and is used only while all of that is
unchanged. `activation/run_cache.py` writes it. A Python import would cost more than the work
itself, so this module imports only built-in modules, `os`, and the small `zlib`.
"""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import sys
import zlib

from toolpin import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

FOLDER = ".pixi/toolpin/warm"


def context(folder: str, options: list[str]) -> str:
    """The machine, user, folder and options of a `run`. Each context has an entry of its own."""
    machine = [os.uname(), len(os.sched_getaffinity(0)), content("/proc/self/cgroup")]
    asker = [__version__, __file__, sys.executable, os.getuid(), folder, options]
    return repr([machine, asker, sorted(os.environb)])


def entry_path(root: str, context: str) -> str:
    return f"{root}/{FOLDER}/{zlib.crc32(context.encode()):08x}"


def content(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None


def identity(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size


def run(arguments: list[str]) -> None:
    """Become the command after `run`'s options, or return if no entry is up to date."""
    count = 0
    while count < len(arguments) and arguments[count].startswith("-"):
        count += 2 if arguments[count] in ("-e", "--environment") else 1
    command = arguments[count:]
    try:
        if command and (variables := _recall(arguments[:count], command[0])):
            become(command, variables)
    except (OSError, ValueError, EOFError, TypeError, KeyError):
        pass


def _recall(options: list[str], program: str) -> dict[str, str] | None:
    root = here = os.getcwd()
    while not os.path.isdir(f"{root}/{FOLDER}"):
        if root == (root := os.path.dirname(root)):
            return None
    now = context(here, options)
    entry = marshal.loads(content(entry_path(root, now)) or b"")
    around = dict(os.environ)
    if (
        entry["context"] != now
        or program in entry["tasks"]
        or any(around[name] != value for name, value in entry["variables"].items())
        or any(os.access(path, os.W_OK) != was for path, was in entry["writable"].items())
        or any(content(path) != was for path, was in entry["contents"].items())
        or any(identity(path) != was for path, was in entry["identities"].items())
    ):
        return None
    inside = {k: v for k, v in (around | entry["changes"]).items() if v is not None}
    jit = inside["TORCH_EXTENSIONS_DIR"]
    built = os.listdir(jit) if entry["jit_locks_hang"] and os.path.isdir(jit) else []
    return None if any(os.path.exists(f"{jit}/{name}/lock") for name in built) else inside


def become(command: list[str], variables: dict[str, str]) -> "NoReturn":
    # Python ignores these two, and the command would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    program = command[0]
    # Not `os.execvpe` where it can be helped: that imports `warnings`.
    for folder in [] if "/" in program else variables["PATH"].split(":"):
        if os.path.isfile(path := os.path.join(folder, program)) and os.access(path, os.X_OK):
            os.execve(path, command, variables)
    os.execvpe(program, command, variables)
