"""Read what a shared library needs and provides from its dynamic tables.

Symbols are looked up in the file's own hash table, as the loader does. General ELF libraries build
an object for each symbol, which takes seconds for libtorch.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import re
import struct
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

TORCH_SYMBOL = re.compile(
    r"_Z(T[VISTHW]|GV)?Z?N[KRO]*(3c10|4c10d|2at|5torch|6caffe2|8pybind11)|aoti_torch_|torch_"
    r"|(_Z\d+)?THP[A-Z]"
).match
_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian: every platform that torch has on Linux.
_DYNAMIC, _SYMBOLS = 6, 11
_HASH, _VERSIONS_DEFINED, _VERSIONS_NEEDED = 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFE
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_GLOBAL, _WEAK_VERSION = 1, 2
_SYMBOL = struct.Struct("<IBxH16x")


class _Section(NamedTuple):
    start: int
    size: int
    strings: int
    """The file offset of this section's string table."""
    entries: int


@dataclass(eq=False)
class Library:
    path: str
    machine: int = 0
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    rpath: list[str] = field(default_factory=list)
    runpath: list[str] = field(default_factory=list)
    search_path_at: int = 0
    """The file offset of the text of `rpath` or `runpath`."""
    sections: dict[int, _Section] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @functools.cached_property
    def undefined(self) -> list[str]:
        """The symbols that the library needs in order to load. Weak symbols are left out."""
        with self._table(_SYMBOLS) as (data, table), _damage():
            size = table.size
            # Undefined symbols come before the hashed ones. An empty hash table says 1.
            if (
                _HASH in self.sections
                and (first := _word(data, self.sections[_HASH].start + 4)) > 1
            ):
                size = min(size, first * _SYMBOL.size)
            rows = _SYMBOL.iter_unpack(data[table.start : table.start + size])
            names = (name for name, info, section in rows if not section and info >> 4 == _GLOBAL)
            return [_text(data, table.strings + name) for name in names]
        return []

    def defines(self, names: Set[str]) -> set[str]:
        with self._table(_SYMBOLS) as (data, table), _damage():
            if _HASH in self.sections:
                return {name for name in names if self._is_hashed(data, table, name)}
            rows = _SYMBOL.iter_unpack(data[table.start : table.start + table.size])
            every = {_text(data, table.strings + name) for name, _, section in rows if section}
            return every.intersection(names)
        return set()

    def _is_hashed(self, data: mmap.mmap | bytes, table: _Section, name: str) -> bool:
        start, wanted = self.sections[_HASH].start, _hash(name)
        count, first, filter_words = struct.unpack_from("<III", data, start)
        buckets = start + 16 + 8 * filter_words
        index = _word(data, buckets + 4 * (wanted % count))
        while index:
            link = _word(data, buckets + 4 * (count + index - first))
            if link | 1 == wanted | 1:
                at, _, section = _SYMBOL.unpack_from(data, table.start + index * _SYMBOL.size)
                if section and _text(data, table.strings + at) == name:
                    return True
            index = 0 if link & 1 else index + 1
        return False

    @functools.cached_property
    def versions(self) -> set[str]:
        """The symbol versions that the library provides, such as `GLIBCXX_3.4.30`."""
        found = set()
        with self._table(_VERSIONS_DEFINED) as (data, table), _damage():
            at = table.start
            for _ in range(min(table.entries, table.size)):
                names, step = struct.unpack_from("<12xII", data, at)
                found.add(_text(data, table.strings + _word(data, at + names)))
                at += step
        return found

    @property
    def glibcxx(self) -> int:
        """For a libstdc++, the `N` of its newest `GLIBCXX_3.4.N`."""
        found = (re.fullmatch(r"GLIBCXX_3\.4\.(\d+)", version) for version in self.versions)
        return max((int(one[1]) for one in found if one), default=0)

    @functools.cached_property
    def versions_needed(self) -> list[tuple[str, str]]:
        """Pairs of a library's name and a symbol version that it must provide."""
        found = []
        with self._table(_VERSIONS_NEEDED) as (data, table), _damage():
            at = table.start
            for _ in range(min(table.entries, table.size)):
                count, file, first, step = struct.unpack_from("<2xHIII", data, at)
                library, entry = _text(data, table.strings + file), at + first
                for _ in range(count):
                    flags, name, onwards = struct.unpack_from("<4xH2xII", data, entry)
                    if not flags & _WEAK_VERSION:
                        found.append((library, _text(data, table.strings + name)))
                    entry += onwards
                at += step
        return found

    @contextlib.contextmanager
    def _table(self, kind: int) -> Iterator[tuple[mmap.mmap | bytes, _Section]]:
        """Map the file and yield it with one table. A missing or unreadable table is empty."""
        data = _mapped(self.path) if kind in self.sections else None
        if data is None:
            yield b"", _Section(0, 0, 0, 0)
            return
        with data:
            yield data, self.sections[kind]


def read_anew(path: str) -> Library | None:
    """Read a dynamically linked ELF file. Return `None` for any other file, or a damaged one."""
    if (data := _mapped(path)) is None:
        return None
    with data, _damage():
        if data[: len(_MAGIC)] != _MAGIC:
            return None
        machine, start, size, count = struct.unpack_from("<18xH20xQ10xHH", data)
        rows = [struct.unpack_from("<4xI16xQQII", data, start + i * size) for i in range(count)]
        library = Library(path, machine)
        for kind, at, length, link, entries in rows:
            if kind in (_DYNAMIC, _SYMBOLS, _HASH, _VERSIONS_DEFINED, _VERSIONS_NEEDED):
                library.sections[kind] = _Section(at, length, rows[link][1], entries)
        table = library.sections[_DYNAMIC]
        for tag, value in struct.iter_unpack("<qQ", data[table.start : table.start + table.size]):
            if tag == _NEEDED:
                library.needed.append(_text(data, table.strings + value))
            elif tag == _SONAME:
                library.soname = _text(data, table.strings + value)
            elif tag in (_RPATH, _RUNPATH):
                folders = library.rpath if tag == _RPATH else library.runpath
                folders += _text(data, table.strings + value).split(":")
                library.search_path_at = table.strings + value
        return library
    return None


read = functools.cache(read_anew)


def _mapped(path: str) -> mmap.mmap | None:
    with contextlib.suppress(OSError, ValueError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        finally:
            os.close(descriptor)
    return None


def _damage() -> contextlib.suppress:
    return contextlib.suppress(struct.error, LookupError, ArithmeticError)


def _word(data: mmap.mmap | bytes, at: int) -> int:
    return int(struct.unpack_from("<I", data, at)[0])


def _text(data: mmap.mmap | bytes, at: int) -> str:
    return os.fsdecode(data[at : data.find(b"\0", at)])


@functools.cache
def _hash(name: str) -> int:
    value = 5381
    for byte in os.fsencode(name):
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def demangle(symbol: str) -> str:
    """Return the readable name, or `symbol` if it is not mangled or there is no libstdc++."""
    if not symbol.startswith("_Z"):
        return symbol
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return symbol
    function.restype = ctypes.c_void_p
    if not (address := function(os.fsencode(symbol), None, None, None)):
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return re.sub(
        r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>", "string", text
    )
