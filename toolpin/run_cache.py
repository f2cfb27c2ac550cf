"""`toolpin run` again, from a memo of the last activation.

A memo lists everything that its result depended on, and counts only while all of that is as it
was. `workspace/warming.py` writes it. Each import here would cost more than the work itself, so
there are only those that Python has already loaded or built in.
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


def situation(options: list[str]) -> str:
    """Who asks, where and how. Memos for other situations are kept beside this one's."""
    machine = [os.uname(), len(os.sched_getaffinity(0)), content("/proc/self/cgroup")]
    asker = [__version__, __file__, sys.executable, os.getuid(), os.getcwd(), options]
    return repr([machine, asker, sorted(os.environb)])


def memo_path(root: str, situation: str) -> str:
    return f"{root}/{FOLDER}/{zlib.crc32(situation.encode()):08x}"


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
    """Become the command after `run`'s options, or return if that takes the long way."""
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
    root = os.getcwd()
    while not os.path.isdir(f"{root}/{FOLDER}"):
        if root == (root := os.path.dirname(root)):
            return None
    now = situation(options)
    memo = marshal.loads(content(memo_path(root, now)) or b"")
    around = dict(os.environ)
    if (
        memo["situation"] != now
        or program in memo["tasks"]
        or any(around[name] != value for name, value in memo["variables"].items())
        or any(os.access(path, os.W_OK) != was for path, was in memo["writable"].items())
        or any(content(path) != was for path, was in memo["contents"].items())
        or any(identity(path) != was for path, was in memo["identities"].items())
    ):
        return None
    inside = {k: v for k, v in (around | memo["changes"]).items() if v is not None}
    jit = inside["TORCH_EXTENSIONS_DIR"]
    built = os.listdir(jit) if os.path.isdir(jit) else []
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
