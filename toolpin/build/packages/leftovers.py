"""Starting each build from a package's folder as it would be if toolpin had never built there.

Other programs may write into the folder during a build. So a new file is the build's only if it has
told of writing it, or if it is in a build tool's new folder. A new file that it has only read is in
doubt: the next build runs without that file, and shows whether it makes it again.

Files are moved, never deleted. The note is in the folder, where every workspace finds it.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from toolpin import files
from toolpin.build.launcher import events
from toolpin.build.packages import local_files
from toolpin.system.mutex import Mutex
from toolpin.workspace import layout

_SETTINGS = ("CMakeCache.txt", "build.ninja", "config.status")
"""A build tool keeps its choices in such a file, at the top of its folder."""
_FOLDER = "folder"
_IN_DOUBT = "?"
_MOVED = ".moved"
"""Or a build that searches the whole folder for sources would find them."""
_LAST_WRITES = 2 * 10**9
"""For how many nanoseconds the programs of a killed build may go on."""


@dataclass
class _Note:
    made: dict[str, files.Stamps] = field(default_factory=dict)
    """The files that stay, by the environment whose editable build needs them."""
    before: list[str] | None = None
    """The folder's paths at the start of a build that has not been cleared up."""
    log: str = ""
    owner: str = ""


class Leftovers:
    """Of the builds in `folder`. If this one is editable, `owner` is its environment."""

    def __init__(self, folder: Path, owner: str = "") -> None:
        self._folder, self._owner = folder, owner
        self._state = folder / ".pixi" / "toolpin" / "leftovers"
        self._file, self._hidden = self._state / "note-1.json", self._state / "hidden"
        self._note = _Note()
        self.missed: set[str] = set()
        """Files in doubt that a build has not made again. The next one has them."""
        self.foreign: list[Path] = []
        """The settings in each folder that the build has used, and that somebody else has made."""

    @contextmanager
    def away(self, log: str, *, only_asks: bool = False) -> Iterator[None]:
        """Around one run of the backend, whose events go to `log`."""
        if not os.access(self._folder, os.W_OK):
            yield
            return
        layout.own_folder(self._folder)
        with Mutex.FOLDER.at(self._state / "lock"):
            with suppress(FileNotFoundError, ValueError):
                self._note = _Note(**json.loads(self._file.read_bytes()))
            if self._note.before is not None:
                self._clear_up(until=self._file.stat().st_mtime_ns + _LAST_WRITES)
            users = self.missed
            try:
                self._note.before, self._note.log, self._note.owner = [], "", self._owner
                self._save()
                for made in () if only_asks else self._note.made.values():
                    self._move(self._unchanged(made) - users, self._hidden)
                self._note.before, self._note.log = [*self._paths()], log
                started = self._save()
                yield
                for name in users:
                    self._note.made[_IN_DOUBT].pop(name, None)
                self.foreign = [*self._used(self._note.before, log, started)]
            finally:
                self.missed = self._clear_up()

    def tick(self) -> None:
        """After a kill, this tells the build's files from later ones."""
        with suppress(OSError):
            os.utime(self._file)

    def _save(self) -> int:
        files.write(self._file, json.dumps(asdict(self._note)))
        return self._file.stat().st_mtime_ns

    def _clear_up(self, until: float = float("inf")) -> set[str]:
        """Returns the files in doubt that have come back."""
        note, removed = self._note, self._state / "removed"
        sure, doubted = self._new(until) if note.log else ({}, {})
        if note.owner:
            note.made[note.owner] = sure
        else:
            self._move(sure, removed)
        note.made.setdefault(_IN_DOUBT, {}).update(doubted)
        needed = {name for by, made in note.made.items() if by != note.owner for name in made}
        back = set[str]()
        for moved in [one for one in _below(self._hidden) if one.endswith(_MOVED)]:
            place = self._folder / (name := moved.removesuffix(_MOVED))
            if name in needed and not os.path.lexists(place):
                with suppress(FileExistsError, NotADirectoryError):
                    _rename(self._hidden / moved, place)
                    back.add(name)
            if name not in back:
                _rename(self._hidden / moved, removed / moved)
        shutil.rmtree(self._hidden, ignore_errors=True)
        note.before = None
        self._save()
        return back & note.made[_IN_DOUBT].keys()

    def _new(self, until: float) -> tuple[files.Stamps, files.Stamps]:
        """What the build has surely made, and what is in doubt."""
        new = set(self._paths()).difference(self._note.before or ())
        written, read = self._told(self._note.log)
        for made in self._note.made.values():
            for name in made.keys() & written - new:
                if _is_older(stamp := _stamp(self._folder / name), until):
                    made[name] = stamp
        settings = {name for name in new if os.path.basename(name) in _SETTINGS}
        trees = tuple(f"{top}/" for top in map(os.path.dirname, settings) if top in new)
        sure = {name for name in new if name.startswith(trees)} | settings | (new & written)
        sure |= new & {str(above) for name in sure for above in Path(name).parents}
        found = {name: _stamp(self._folder / name) for name in sure | (new & read)}
        found = {name: stamp for name, stamp in found.items() if _is_older(stamp, until)}
        doubted = {k: v for k, v in found.items() if k not in sure and v != _FOLDER}
        return {k: v for k, v in found.items() if k in sure}, doubted

    def _used(self, before: Iterable[str], log: str, started: int) -> Iterator[Path]:
        settings = [self._folder / one for one in before if os.path.basename(one) in _SETTINGS]
        told = set[str]().union(*self._told(log)) if settings else set()
        for path in settings:
            top = os.path.join(os.path.dirname(path.relative_to(self._folder)), "")
            with suppress(OSError):
                times = (one.lstat().st_mtime_ns for one in (path.parent, *path.parent.iterdir()))
                if any(name.startswith(top) for name in told) or max(times) >= started:
                    yield path

    def _told(self, log: str) -> tuple[set[str], set[str]]:
        """What the build has written in the folder, and what it has read."""
        found, top = {"write": set[str](), "read": set[str]()}, f"{self._folder}/"
        for one in events.read(log) if os.path.exists(log) else ():
            for path in map(os.path.normpath, one.items) if one.kind in found else ():
                if path.startswith(top):
                    found[one.kind].add(path.removeprefix(top))
        return found["write"], found["read"]

    def _paths(self) -> set[str]:
        linked = (str(path.relative_to(self._folder)) for path in local_files.walk(self._folder))
        return {*_below(self._folder, but=(".git", ".pixi")), *linked}

    def _unchanged(self, made: files.Stamps) -> set[str]:
        return {name for name, stamp in made.items() if _stamp(self._folder / name) == stamp}

    def _move(self, names: Iterable[str], target: Path) -> None:
        """A folder goes only if it is empty then."""
        for name in sorted(names, reverse=True):
            if (stamp := _stamp(path := self._folder / name)) == _FOLDER:
                with suppress(OSError):
                    path.rmdir()
            elif stamp:
                _rename(path, target / f"{name}{_MOVED}")


def _below(top: Path, but: Collection[str] = ()) -> Iterator[str]:
    for parent, folders, names in os.walk(top):
        if parent != str(top) and ("conda-meta" in folders or "pyvenv.cfg" in names):
            folders.clear()
            continue
        folders[:] = (one for one in folders if one not in but)
        yield from (f"{parent}/{one}"[len(str(top)) + 1 :] for one in (*folders, *names))


def _stamp(path: Path) -> str:
    """It stays the same when the file is moved."""
    with suppress(OSError):
        status, is_folder = path.lstat(), path.is_dir() and not path.is_symlink()
        return _FOLDER if is_folder else f"{status.st_mtime_ns} {status.st_size}"
    return ""


def _is_older(stamp: str, until: float) -> bool:
    return stamp == _FOLDER or (bool(stamp) and int(stamp.split()[0]) <= until)


def _rename(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, target)
