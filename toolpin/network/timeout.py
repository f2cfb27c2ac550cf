"""Telling a stalled download from a slow one. pixi and py-rattler would both wait on it."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from toolpin.errors import ToolpinError

ATTEMPTS = 3
"""How often a download that stalls or breaks off is started."""
_IDLE_BYTES, _IDLE_TICKS = 4096, 10
"""What an event loop writes and computes while it only waits."""


def patience() -> float:
    """The seconds for which a server may say nothing."""
    text = os.environ.get("TOOLPIN_HTTP_TIMEOUT", "").strip() or "30"
    if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
        raise ToolpinError(
            f"`TOOLPIN_HTTP_TIMEOUT` is `{text}`", hint="set it to a number of seconds, such as 60"
        )
    return float(text)


def failure(what: str) -> ToolpinError:
    return ToolpinError(
        f"{what}: the server sent nothing for {patience():g} s, {ATTEMPTS} times over",
        hint="check your network and proxy settings; `TOOLPIN_HTTP_TIMEOUT` allows more seconds",
    )


class Watch:
    """A process that downloads to disk. Without Linux's `/proc`, it never counts as stalled."""

    def __init__(self, pid: int) -> None:
        self.seconds = patience()
        self._folder = Path("/proc", str(pid))
        self._is_us = pid == os.getpid()
        self._since, self._work = time.monotonic(), (0, 0)

    def has_stalled(self) -> bool:
        try:
            written, ticks = work = self._work_done()
            worked = written - self._work[0] > _IDLE_BYTES or ticks - self._work[1] > _IDLE_TICKS
            is_due = time.monotonic() - self._since > self.seconds
            if worked or (is_due and not self._waits_on_network()):
                self._since, self._work = time.monotonic(), work
                return False
        except OSError:
            return False
        return is_due

    def _work_done(self) -> tuple[int, int]:
        written, ticks = _counters(self._folder)
        # In toolpin itself, py-rattler's threads download. Python's only draw the progress bar.
        for thread in threading.enumerate() if self._is_us else ():
            with contextlib.suppress(FileNotFoundError):
                own = _counters(self._folder / "task" / str(thread.native_id))
                written, ticks = written - own[0], ticks - own[1]
        return written, ticks

    def _waits_on_network(self) -> bool:
        """And not on a build that it started, a slow disk, or another process's lock."""
        if any(fields[0] == "D" for fields in _statuses(self._folder / "task")):
            return False
        if any(fields[1] == self._folder.name for fields in _statuses(Path("/proc"))):
            return False
        if re.search(rf"-> .* {self._folder.name} ", Path("/proc/locks").read_text()):
            return False
        opened = set()
        for descriptor in (self._folder / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                opened.add(os.readlink(descriptor))
        tables = (table.read_text() for table in self._folder.glob("net/tcp*"))
        rows = (row for table in tables for row in table.splitlines())
        return any(f"socket:[{row.split()[9]}]" in opened for row in rows)


def _counters(folder: Path) -> tuple[int, int]:
    """The bytes that a process or a thread has written, and the ticks for which it has run."""
    written = re.search(r"wchar: (\d+)", (folder / "io").read_text())
    fields = _status(folder)
    return int(written[1]) if written else 0, int(fields[11]) + int(fields[12])


def _status(folder: Path) -> list[str]:
    """The fields of `stat` after the name: the state first, and then the parent."""
    return os.fsdecode((folder / "stat").read_bytes()).rpartition(")")[2].split()


def _statuses(folder: Path) -> Iterator[list[str]]:
    for entry in folder.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            yield _status(entry)
