"""Which GPUs a library has code for, read from the fat binaries that nvcc has put into it."""

import struct
from collections.abc import Iterator

from toolpin.host.elf import Library
from toolpin.toolchain.arch import Arch

_MAGIC = struct.pack("<I", 0xBA55ED50)
_PTX, _MACHINE_CODE = 1, 2
_VARIANTS = {0x100000: "a", 0x200000: "f"}


def archs(library: Library) -> set[Arch]:
    return set(_entries(library.content(".nv_fatbin")))


def _entries(data: bytes) -> Iterator[Arch]:
    at = data.find(_MAGIC)
    while at >= 0:
        head, size = struct.unpack_from("<6xHQ", data, at)
        entry, end = at + head, at + head + size
        while entry < end:
            kind, length, payload, number, flags = struct.unpack_from("<H2xIQ12xI8xQ", data, entry)
            variant = next((name for bit, name in _VARIANTS.items() if flags & bit), "")
            if kind in (_PTX, _MACHINE_CODE):
                yield Arch(number // 10, number % 10, variant, ptx=kind == _PTX)
            entry += max(1, length + payload)
        at = data.find(_MAGIC, max(end, at + 1))
