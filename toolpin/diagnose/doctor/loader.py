"""Find the file that the dynamic loader would use for a library name, after `import torch`."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from toolpin.system import elf
from toolpin.system.elf import Library

_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


class Loader:
    def __init__(self, python: str, loaded: Iterable[str], variables: Mapping[str, str]) -> None:
        self.loaded = list(filter(None, map(elf.read, loaded)))
        self.library_path = list(filter(None, variables.get("LD_LIBRARY_PATH", "").split(":")))
        self._by_name = {
            library.soname or os.path.basename(library.path): library for library in self.loaded
        }
        program = elf.read(os.path.realpath(python))
        self._program_path = _folders(program, program.rpath) if program else []
        self._found: dict[tuple[str, Library], Library | None] = {}

    def in_process(self, name: str) -> Library | None:
        return self._by_name.get(name)

    def fits(self, library: Library) -> bool:
        """Whether `library` was built for this processor."""
        return not self.loaded or library.machine == self.loaded[0].machine

    def find(self, name: str, user: Library) -> Library | None:
        if name in self._by_name:
            return self._by_name[name]
        if (name, user) not in self._found:
            found = filter(None, map(elf.read, self._candidates(name, user)))
            self._found[name, user] = next(filter(self.fits, found), None)
        return self._found[name, user]

    def _candidates(self, name: str, user: Library) -> Iterator[str]:
        early = [] if user.runpath else [*_folders(user, user.rpath), *self._program_path]
        for folder in (*early, *self.library_path, *_folders(user, user.runpath)):
            yield os.path.join(folder, name)
        yield from _system_cache().get(name, ())
        yield from (os.path.join(folder, name) for folder in _SYSTEM_FOLDERS)


def _folders(library: Library, entries: list[str]) -> list[str]:
    origin = os.path.dirname(library.path)
    return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries]


@functools.cache
def _system_cache() -> dict[str, list[str]]:
    """Read the paths in `ld.so.cache`. All its formats store them as plain strings."""
    paths: dict[str, list[str]] = {}
    with contextlib.suppress(OSError):
        for path in re.findall(rb"/[ -~]+(?=\0)", Path("/etc/ld.so.cache").read_bytes()):
            paths.setdefault(os.path.basename(path.decode()), []).append(path.decode())
    return paths


def cudart_major(name: str) -> int | None:
    """Return the CUDA major in a `libcudart` file name, which in a wheel may contain a hash."""
    found = re.match(r"libcudart(?:[-.][0-9a-f]{8})?\.so\.(\d+)", os.path.basename(name))
    return int(found[1]) if found else None
