"""Reading files as people save them, and writing files so that no reader sees half of one."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolpin import console
from toolpin.errors import ToolpinError

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(head: bytes) -> str:
    """The encoding that a file's first bytes announce; UTF-8 when they announce none."""
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    sample = head[:200]
    if sample[1::2].count(0) > len(sample) // 4:
        return "utf-16-le"
    if sample[0::2].count(0) > len(sample) // 4:
        return "utf-16-be"
    return "utf-8"


def decode(data: bytes) -> str:
    """Text with `\\n` line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise ToolpinError(
            f"cannot read `{path}`: {error.strerror}", hint="check the path and its permissions"
        ) from error


def draft_of(path: Path) -> Path:
    """A name beside `path`. Not by process id: containers that share a cache repeat those."""
    return path.with_name(f".{path.name[-50:]}.{os.urandom(6).hex()}.tmp")


def write(path: Path, content: str | bytes, mode: int | None = None) -> bool:
    """Replace `path` in one step, unless it holds `content` already. Says whether it changed."""
    data = os.fsencode(content) if isinstance(content, str) else content
    path = Path(os.path.realpath(path))
    exists = path.is_file()
    if exists and path.read_bytes() == data:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    try:
        with draft.open("xb") as file:
            if exists or mode:  # First, so that what is private is never open to others.
                draft.chmod(mode or path.stat().st_mode)
            file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True


def link(path: Path, target: str | Path) -> None:
    """Make `path` a symbolic link to `target`, safely beside other processes doing the same."""
    if not path.is_symlink() or os.readlink(path) != str(target):
        draft = draft_of(path)
        draft.symlink_to(target)
        draft.replace(path)


@contextmanager
def exclusive(path: Path, what: str) -> Iterator[None]:
    """Hold the lock file `path`. The kernel frees it with the process, so a kill blocks nobody."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        with console.progress(f"Waiting for another toolpin that is {what}"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def encoding_by_mark(head: bytes) -> str:
    """Return UTF-16 if `head` starts with its byte-order mark, and otherwise UTF-8."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
