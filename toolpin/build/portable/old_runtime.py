"""Linking so that a library needs no newer C++ runtime than manylinux allows.

The linker gets a copy of libstdc++ that offers only the old symbols, and takes the others from the
static library. That library's own old symbols are made undefined. Otherwise a file from it would
bring second copies of the runtime's state, such as the numbers of the locale's facets.
"""

import hashlib
import re
import shutil
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolpin import __version__, files
from toolpin.errors import ToolpinError
from toolpin.system import process
from toolpin.system.mutex import Mutex
from toolpin.toolchain import paths
from toolpin.toolchain.model import WHEEL_TORCH
from toolpin.toolchain.versions import release
from toolpin.workspace.environment import Environment

NEWEST = {
    "2.17": {"GLIBCXX": "3.4.19", "CXXABI": "1.3.7", "GCC": "4.8.0"},
    "2.28": {"GLIBCXX": "3.4.24", "CXXABI": "1.3.11", "GCC": "7.0.0"},
}
"""The last symbol versions of these manylinux policies."""
_STREAMS = b"""namespace std {
struct ios_base { struct Init { Init(); ~Init(); }; };
void ios_base_library_init() {}
}
static std::ios_base::Init streams __attribute__((init_priority(101)));
"""
"""From g++ 13, `<iostream>` leaves it to the runtime to open `std::cout`. An older one does not."""
_MADE_LAST = "libgcc_s.so"
_ALL_SYMBOLS, _SYMBOLS, _VERSIONS_DEFINED, _SYMBOL_VERSIONS = 2, 11, 0x6FFFFFFD, 0x6FFFFFFF
_SYMBOL = struct.Struct("<IBBHQQ")
_GLOBAL, _NOT_DEFAULT = 0x10, 0x8000


def kept_in(environment: Environment) -> Path:
    """Making the files takes longer than a small build does."""
    return environment.state / "old-runtime"


def link_flags(environment: Environment, link: Path) -> list[str]:
    """Lead `link` to the runtime's files, and return the flags that go before a link's own."""
    prefix, toolchain = environment.prefix, environment.toolchain
    archive = next(prefix.glob("lib/gcc/*/*/libstdc++.a"), None)
    if toolchain.attached or not archive:
        return []
    # The strings of the C++11 ABI, which conda's torch has, are not in the oldest runtime.
    is_oldest = toolchain.torch_from == WHEEL_TORCH and release(toolchain.sysroot or "9") < (2, 28)
    newest = NEWEST["2.17" if is_oldest else "2.28"]
    parts = (archive, prefix / "lib" / "libgcc_s.so.1", prefix / "lib" / "libstdc++.so.6")
    made_of = repr([__version__, newest, files.stamps(parts)])
    folder = kept_in(environment) / hashlib.sha256(made_of.encode()).hexdigest()[:16]
    with Mutex.BUILD.at(environment.state / "old-runtime.lock"):
        if not (folder / _MADE_LAST).exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
            _fill(folder, environment, archive, newest)
    files.link(link, folder)
    return [f"-L{link}", "-Xlinker", "--exclude-libs=streams.a:newer-c++.a"]


def _fill(folder: Path, environment: Environment, archive: Path, newest: Mapping[str, str]) -> None:
    prefix = environment.prefix
    folder.mkdir(parents=True)

    def run(tool: str, *arguments: str | Path, **options: Any) -> None:
        program = prefix / "bin" / f"{paths.triplet(environment.installation.platform)}-{tool}"
        done = process.capture([program, *arguments], cwd=folder, **options)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise ToolpinError(f"`{tool}` failed: {said}", hint="run `toolpin verify --repair`")

    _copy_with_old_symbols(prefix / "lib" / "libgcc_s.so.1", folder / "old-gcc.so", newest)
    old = _copy_with_old_symbols(prefix / "lib" / "libstdc++.so.6", folder / "old-c++.so", newest)
    run("strip", "--strip-debug", "-o", "newer-c++.a", archive)
    _undefine(folder / "newer-c++.a", old)
    run("g++", "-fPIC", "-c", "-xc++", "-", "-ostreams.o", input=_STREAMS, stdin=None)
    run("ar", "rcs", "streams.a", "streams.o")
    files.write(folder / "libstdc++.so", 'GROUP("old-c++.so" "streams.a" "newer-c++.a")\n')
    files.write(folder / _MADE_LAST, 'GROUP("old-gcc.so" -lgcc)\n')


def _copy_with_old_symbols(library: Path, copy: Path, newest: Mapping[str, str]) -> set[bytes]:
    """Returns those symbols. The others lose their default version, so no new code gets them."""
    data, old, too_new = bytearray(library.read_bytes()), set(), set()
    tables = _tables(data, 0)
    (at, _, strings), step = tables[_VERSIONS_DEFINED], 1
    while step:
        number, first, step = struct.unpack_from("<4xH6xII", data, at)
        name = _text(data, strings + struct.unpack_from("<I", data, at + first)[0]).decode()
        named = re.fullmatch(r"([A-Z]+)_([\d.]+)", name)
        if named and release(named[2]) > release(newest.get(named[1], named[2])):
            too_new.add(number)
        at += step
    for index, _, symbol in _defined(data, tables[_SYMBOLS]):
        [version] = struct.unpack_from("<H", data, at := tables[_SYMBOL_VERSIONS][0] + 2 * index)
        if version in too_new:
            struct.pack_into("<H", data, at, version | _NOT_DEFAULT)
        elif not version & _NOT_DEFAULT:
            old.add(symbol)
    copy.write_bytes(data)
    return old


def _undefine(archive: Path, symbols: set[bytes]) -> None:
    data, start = bytearray(archive.read_bytes()), len("!<arch>\n")
    while start < len(data):
        size, start = int(data[start + 48 : start + 58]), start + 60
        table = _tables(data, start).get(_ALL_SYMBOLS) if data.startswith(b"\x7fELF", start) else ()
        for _, at, symbol in _defined(data, table) if table else ():
            if symbol in symbols:
                name, info, *_ = _SYMBOL.unpack_from(data, at)
                _SYMBOL.pack_into(data, at, name, _GLOBAL | info & 0xF, 0, 0, 0, 0)
        start += size + size % 2
    archive.write_bytes(data)


def _tables(data: bytearray, base: int) -> dict[int, tuple[int, int, int]]:
    """For each kind of section of the ELF file at `base`: its start, its size and its strings."""
    start, size, count = struct.unpack_from("<40xQ10xHH", data, base)
    rows = [struct.unpack_from("<4xI16xQQI", data, base + start + i * size) for i in range(count)]
    return {kind: (base + at, length, base + rows[link][1]) for kind, at, length, link in rows}


def _defined(data: bytearray, table: tuple[int, int, int]) -> Iterator[tuple[int, int, bytes]]:
    """The symbols that others can link to: the number of each, its place and its name."""
    start, size, strings = table
    rows = _SYMBOL.iter_unpack(data[start : start + size])
    for index, (name, info, _, section, *_) in enumerate(rows):
        if section and info >= _GLOBAL:
            yield index, start + index * _SYMBOL.size, _text(data, strings + name)


def _text(data: bytearray, at: int) -> bytes:
    return bytes(data[at : data.index(0, at)])
