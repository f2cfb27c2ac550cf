"""What the runs of an op have read and made. While all that they read stays, so does the result."""

import contextlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from toolpin import __version__, files
from toolpin.build.first_use.ops import Op
from toolpin.build.inputs import names, observed
from toolpin.build.inputs.on_disk import OnDisk
from toolpin.build.launcher import flags
from toolpin.build.launcher.events import Event
from toolpin.workspace.activation import digests
from toolpin.workspace.activation.variables import SHELL_OWN
from toolpin.workspace.environment import Environment

_MACHINE = ("/proc/", "/sys/", "/dev/")
_ASKS_THE_MACHINE = ("lscpu", "df", "dmesg", "file", "sestatus", "sysctl")
"""Frameworks run these to learn of the processor and the disk."""
_TEMPORARY = ("TMPDIR", "TMP", "TEMP")
"""A scheduler gives each job another such folder."""
_NOTE = "inputs.json"


@dataclass
class Seen:
    """`work` is the folder of the runs."""

    environment: Environment
    work: Path
    read: dict[str, int] = field(default_factory=dict)
    """Files, each with when it was first read."""
    code: set[str] = field(default_factory=set)
    """The real paths of what Python has imported, and compilers have read."""
    probed: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    """Each is a folder, `//`, and a pattern for the names in it."""
    written: set[str] = field(default_factory=set)
    is_whole: bool = True
    """False if a program may have read more."""
    is_native: bool = False

    def add(self, of_python: Iterable[Event], of_launcher: Iterable[Event]) -> list[Path]:
        """Returns the files that this run has written."""
        written, has_python, real = set[str](), False, cache(os.path.realpath)
        for is_launcher, told in ((False, of_python), (True, of_launcher)):
            for kind, time, items in told:
                has_python |= kind == "python"
                self.is_native |= is_launcher and kind == "processor"
                if kind in ("read", "listed"):
                    # Also as it was spelt, since a link may come to lead elsewhere.
                    for path in (*items, *map(real, items)):
                        self.read[path] = min(time, self.read.get(path, time))
                    code = (one for one in items if is_launcher or one.endswith(".py"))
                    self.code.update(map(real, code))
                elif kind == "list":
                    self.listed.add("//".join(items))
                elif kind == "probe":
                    self.probed.update(items)
                elif kind == "write":
                    self.written.update(items, map(real, items))
                    written.update(map(real, items))
                elif kind == "program":
                    self.is_whole &= self._is_watched(*items[1:])
        self.is_whole &= has_python
        return sorted(map(Path, written))

    def _is_watched(self, program: str, *arguments: str) -> bool:
        is_ours = program.startswith(f"{self.environment.state}/")  # The launcher, or our ninja.
        name = os.path.basename(program)
        is_machines = name == "cat" and all(one.startswith(_MACHINE) for one in arguments)
        is_harmless = is_machines or name in _ASKS_THE_MACHINE
        return is_ours or is_harmless or observed.hides_nothing(name, arguments)

    def _inputs(self, paths: Iterable[str]) -> list[str]:
        others = (f"{self.work}/", f"{self.work.resolve()}/", *_MACHINE)
        return sorted(one for one in {*paths} - self.written if not f"{one}/".startswith(others))

    def sources(self, places: names.Places) -> list[str]:
        """The workspace's code that was read, and the environment's that was compiled."""
        found = []
        for path in self._inputs(self.code):
            if path.startswith(f"{places.prefix}/"):
                found += flags.sources([path])
            elif path.startswith(f"{places.base}/"):
                found.append(path)
        return [*map(places.name, found)]

    def note(self, op: Op, folder: Path) -> None:
        """Note all this beside the result, unless a file has changed since it was read."""
        stamps = files.stamps(self._inputs(self.read))
        # The stamps come first, so an edit shows either here or in the next command.
        for path in (one for one in stamps if stamps[one]):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                changed = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns
                self.is_whole &= changed < self.read[path]
        if self.is_whole:
            asked = [names.PATH + one for one in self._inputs(self.probed)]
            asked += (names.LISTING + one for one in self._inputs(self.listed))
            noted = [_setting(self.environment, op), stamps, _answers(asked)]
            files.write(folder / _NOTE, json.dumps(noted))


def _answers(asked: Collection[str]) -> dict[str, str | None]:
    found = OnDisk(names.Places(os.sep, os.sep), {}).values(asked)
    return {name: found.get(name) for name in asked}


def is_unchanged(environment: Environment, op: Op, folder: Path) -> bool:
    """Whether another run of the op would read what the last one has."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        setting, stamps, answers = json.loads((folder / _NOTE).read_bytes())
        return bool(
            setting == _setting(environment, op)
            and stamps == files.stamps(stamps)
            and answers == _answers(answers)
        )
    return False


def _setting(environment: Environment, op: Op) -> str:
    """All that is no file. A variable's value may be a secret."""
    ignored = (*SHELL_OWN, *_TEMPORARY)
    variables = sorted(one for one in environment.for_users.items() if one[0] not in ignored)
    entry = replace(op.entry, own_keys=frozenset(), first_use={}, cuda_first_use={})
    lock = environment.workspace.require_lock().text
    return digests.private(ascii([__version__, op.key, entry, lock, variables]))
