"""Reads the address and layout of many tensors at once.

A kernel that works from cached pointers must notice every tensor that has moved or changed shape.
Asking Python costs about a microsecond a tensor, several times what the GPU needs to update a small
one. Native code gets the same answers in tens of nanoseconds, so a survey uses it where it passes
a self-test, and asks Python otherwise.
"""

from __future__ import annotations

import ctypes
import functools
from array import array
from itertools import chain, compress
from typing import Any, Callable, Dict, List

import torch
from torch import Tensor

from . import _internals
from .native_loader import TORCH_VERSION, Library

# Mirror the constants of _include/toolpin/tensor.h and survey.h.
UNREADABLE = 1
EMPTY_ADDRESS = 16
_FAMILIAR, _UNFAMILIAR, _DECLINED = range(3)
_ENTRY_WORDS, _FOOTPRINT_WORDS = 2, 3
_AHEAD = 16

Groups = List[List[Tensor]]
"""The parameters, by group. Native code takes no other kind of sequence."""


class Watch:
    """Follows a fixed number of parameters from step to step. This class uses plain Python.

    Attributes:
        addresses: For each object of the last reading, the address of its first element;
            `EMPTY_ADDRESS` if it has none, and 0 if it is not a tensor.
        layouts: For each, a hash of dtype, device, sizes, strides, the size of the storage and the
            offset into it; `UNREADABLE` if it has no plain memory, and 0 if it is not a tensor.
            Where torch is not asked for the address, it also covers who owns the memory.
        familiar: For each, a layout that the owner of the watch has accepted.
        handle: The address of a `Watch` of survey.h, if every function there can take it; or 0.
    """

    handle = 0

    def __init__(self, groups: Groups, state: dict[Any, Any]) -> None:
        count = sum(map(len, groups))
        self.addresses, self.layouts, self.familiar = (array("Q", [0]) * count for _ in range(3))

    def fingerprint(self, groups: Groups, state: dict[Any, Any]) -> int:
        """Hash the position, address and layout of every tensor in `groups` and `state`."""
        rows = [(key, row) for key, row in state.items() if isinstance(row, dict)]
        cells = [(id(key), name, _read(value)) for key, row in rows for name, value in row.items()]
        params = [(id(param), _read(param)) for param in chain(*groups)]
        return hash((*cells, *params, *map(len, groups)))

    def read(self, objects: list[Any]) -> bool:
        """Read one object for each parameter, and return whether every tensor is familiar."""
        for position, item in enumerate(objects):
            self.addresses[position], self.layouts[position] = _read_with_storage(item)
        return not self.unfamiliar()

    def mark_changed(self, groups: Groups) -> None:
        """Tell autograd of a write to each parameter for which the last reading found a tensor.

        A backward pass over the old values then raises an error.
        """
        _increment_versions(list(compress(chain(*groups), self.addresses)))

    def unfamiliar(self) -> list[int]:
        """Return the positions of the tensors whose layout in the last reading is not familiar."""
        pairs = enumerate(zip(self.layouts, self.familiar))
        return [position for position, (found, known) in pairs if found and found != known]


def _increment_versions(params: list[Tensor]) -> None:
    if TORCH_VERSION >= (2, 5):
        torch.autograd.graph.increment_version(params)
    elif TORCH_VERSION >= (2, 1):
        for param in params:
            torch.autograd.graph.increment_version(param)
    else:
        for param in params:
            # An empty view shares the version counter, and writing to it launches nothing.
            param.detach().as_strided((0,), (1,)).zero_()


def _read(tensor: object) -> tuple[int, int]:
    if not isinstance(tensor, Tensor):
        return 0, 0
    try:
        address = tensor.data_ptr() if tensor.numel() else EMPTY_ADDRESS
        layout = hash((tensor.dtype, tensor.device, tensor.shape, tensor.stride()))
    except RuntimeError:
        return 0, UNREADABLE
    return (address, layout) if address and not tensor.is_neg() else (0, UNREADABLE)


def _read_with_storage(tensor: Any) -> tuple[int, int]:
    address, layout = _read(tensor)
    if address:
        layout = abs(hash((layout, tensor.untyped_storage().nbytes(), tensor.storage_offset()))) | 2
    return address, layout


class _Trail(ctypes.Structure):
    """Mirrors Trail in _include/toolpin/survey.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("entries", "footprints")),
        *((name, ctypes.c_ssize_t) for name in ("entry_room", "footprint_room")),
        *((name, ctypes.c_ssize_t) for name in ("entry_count", "value_count")),
        *((name, ctypes.c_uint64) for name in ("version", "keys", "overflows")),
    )


class _Watch(ctypes.Structure):
    """Mirrors Watch in _include/toolpin/survey.h."""

    _fields_ = (
        ("python", ctypes.POINTER(_internals.Interpreter)),
        ("trail", ctypes.POINTER(_Trail)),
        ("count", ctypes.c_ssize_t),
        ("addresses", ctypes.c_void_p),
        ("layouts", ctypes.c_void_p),
        ("familiar", ctypes.c_void_p),
    )


def _starts(*arrays: array[int]) -> list[int]:
    return [words.buffer_info()[0] for words in arrays]


class NativeWatch(Watch):
    """Reads from C++, and makes no Python objects of gradients."""

    def __init__(
        self,
        library: Library,
        interpreter: _internals.Interpreter,
        groups: Groups,
        state: dict[Any, Any],
    ) -> None:
        super().__init__(groups, state)
        self.reads_fields = bool(interpreter.geometry_offset)
        self.reads_gradients = bool(interpreter.grad_of)
        count = len(self.addresses)
        # Looking a parameter up in the state adds an empty entry, which must need no new watch.
        entries = count + len(state)
        objects = count + sum(len(row) for row in state.values() if isinstance(row, dict))
        self._entries = array("Q", [0]) * (_ENTRY_WORDS * (entries + _AHEAD))
        self._footprints = array("Q", [0]) * (_FOOTPRINT_WORDS * (objects + _AHEAD))
        trail = _Trail(*_starts(self._entries, self._footprints), entries, objects)
        arrays = _starts(self.addresses, self.layouts, self.familiar)
        self._watch = _Watch(ctypes.pointer(interpreter), ctypes.pointer(trail), count, *arrays)
        self._address = ctypes.addressof(self._watch)
        self.handle = self._address if self.reads_fields and self.reads_gradients else 0

        def function(name: str, result: Any, *more: Any) -> Any:
            arguments = (ctypes.c_void_p, ctypes.py_object, *more)
            return library.function(f"toolpin_{name}", result, *arguments, hold_gil=True)

        self._fingerprint = function("fingerprint", ctypes.c_uint64, ctypes.py_object)
        self._read = function("read", ctypes.c_int, ctypes.c_bool)
        self._mark_changed = function("mark_changed", None)

    def fingerprint(self, groups: Groups, state: dict[Any, Any]) -> int:
        found: int = self._fingerprint(self._address, groups, state)
        return found

    def read(self, objects: list[Any]) -> bool:
        verdict: int = self._read(self._address, [objects], False)
        assert verdict != _DECLINED, "there is one object for each parameter"
        return verdict == _FAMILIAR

    def mark_changed(self, groups: Groups) -> None:
        if self.reads_fields:
            self._mark_changed(self._address, groups)
        else:
            super().mark_changed(groups)


Watcher = Callable[[Groups, Dict[Any, Any]], Watch]
"""Makes a watch for these parameters and this state."""


def _agrees_with_python(watcher: Watcher) -> bool:
    base = _internals.probe()
    distinct = [base, base.t(), base[1:], base[:3], base[:0], base.view(torch.int32), None]
    probes: list[Any] = [*distinct, torch.nn.Parameter(base.clone())]
    found, expected = watcher([probes], {}), Watch([probes], {})
    found.read(probes)
    expected.read(probes)
    return (
        found.addresses == expected.addresses
        and len(set(found.layouts)) == len(distinct)
        and found.layouts[0] == found.layouts[-1]
    )


@functools.lru_cache(maxsize=None)
def watcher(library: Library) -> Watcher:
    """Return the fastest watcher that works. `library` must include `toolpin/survey.h`."""
    if not _internals.is_allowed():
        return Watch
    try:
        native = functools.partial(NativeWatch, library, _internals.find_interpreter())
    except (AttributeError, OSError, ValueError):
        return Watch
    return native if _agrees_with_python(native) else Watch
