"""Finds the functions and fields of Python and torch that _include/toolpin/tensor.h reads with.

torch's stable C interface is the base. Two shortcuts go beyond it, to a tensor's gradient and to
its fields; each is tested on its own and dropped if it fails. A wrong guess could crash even in
that test, so none of this runs with a torch newer than the newest that it was tried with.
"""

from __future__ import annotations

import ctypes
import os
import sysconfig
from typing import Any

import torch
from torch import Tensor

from . import native_loader

NEWEST_TESTED = (2, 16)
VARIABLE = "TOOLPIN_TORCH_INTERNALS"
_GETTERS = (
    *("data_ptr", "dim", "sizes", "strides", "dtype", "device_type", "device_index"),
    *("storage_size", "storage_offset"),
)
# `const at::Tensor& c10::TensorImpl::grad() const`. The stable interface has nothing like it.
_GRAD_OF = "_ZNK3c1010TensorImpl4gradEv"
_WORD = ctypes.sizeof(ctypes.c_void_p)
# A counted object of torch's starts with up to three words of bookkeeping.
_HEAD_WORDS = 4
_NO_FIELDS = (0,) * 6


class Interpreter(ctypes.Structure):
    """Mirrors Interpreter in tensor.h."""

    _fields_ = (
        ("list_size", ctypes.c_void_p),
        ("list_item", ctypes.c_void_p),
        ("dict_next", ctypes.c_void_p),
        ("is_subtype", ctypes.c_void_p),
        ("dict_type", ctypes.c_void_p),
        ("tensor_type", ctypes.c_void_p),
        ("parameter_type", ctypes.c_void_p),
        ("type_offset", ctypes.c_ssize_t),
        ("dict_version_offset", ctypes.c_ssize_t),
        ("handle_offset", ctypes.c_ssize_t),
        ("geometry_offset", ctypes.c_ssize_t),
        ("storage_offset", ctypes.c_ssize_t),
        ("memory_offset", ctypes.c_ssize_t),
        ("counter_offset", ctypes.c_ssize_t),
        ("version_offset", ctypes.c_ssize_t),
        ("negative_key", ctypes.c_uint64),
        ("grad_of", ctypes.c_void_p),
        ("undefined_impl", ctypes.c_void_p),
        *((f"get_{name}", ctypes.c_void_p) for name in _GETTERS),
    )


class _Geometry(ctypes.Structure):
    """Mirrors Geometry in tensor.h."""

    _fields_ = (
        ("dim", ctypes.c_int64),
        ("sizes", ctypes.c_int64 * 5),
        ("strides", ctypes.c_int64 * 5),
        ("storage_offset", ctypes.c_int64),
        ("numel", ctypes.c_int64),
        ("dtype", ctypes.c_uint16),
        ("device_type", ctypes.c_int8),
        ("device_index", ctypes.c_int8),
        ("keys", ctypes.c_uint64),
    )


class _Memory(ctypes.Structure):
    """Mirrors Memory in tensor.h."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("device", ctypes.c_int64),
        ("size", ctypes.c_int64),
    )


def is_allowed() -> bool:
    is_off = os.environ.get(VARIABLE, "").strip().lower() in ("0", "false", "no", "off")
    has_lock = not sysconfig.get_config_var("Py_GIL_DISABLED")
    return native_loader.TORCH_VERSION <= NEWEST_TESTED and has_lock and not is_off


def _address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _offset_of(word: int, address: int, words: int) -> int:
    """Return where `word` lies among the first `words` at `address`, or raise `ValueError`."""
    return list((ctypes.c_size_t * words).from_address(address)).index(word) * _WORD


def probe() -> Tensor:
    """Return a new small tensor, whatever torch's default dtype and device are."""
    return torch.empty(4, 4, dtype=torch.float32, device="cpu")


def _find_dict_version() -> int:
    """Return `dict_version_offset`, or 0 unless every write renews it, as up to Python 3.13."""
    offset = object.__basicsize__ + _WORD
    first, second = {0: 0}, {0: 0}
    version, other = (ctypes.c_uint64.from_address(id(one) + offset) for one in (first, second))
    seen = [0, other.value, version.value]
    for value in (1, 2):
        first[0] = value
        seen.append(version.value)
    first.clear()
    seen.append(version.value)
    return offset if len(set(seen)) == len(seen) else 0


def _find_geometry(libtorch: ctypes.CDLL) -> int:
    """Return `geometry_offset`, or 0 unless every field there has the right value."""

    def get(name: str, kind: Any, tensor: Tensor) -> int:
        handle, out = ctypes.c_void_p(tensor._cdata), kind()
        getattr(libtorch, f"aoti_torch_get_{name}")(ctypes.byref(handle), ctypes.byref(out))
        return int(out.value)

    def matches(tensor: Tensor) -> bool:
        found = _Geometry.from_address(tensor._cdata + offset)
        dim = tensor.dim()
        return (
            (found.dim, found.numel) == (dim, tensor.numel())
            and (*found.sizes[:dim], *found.strides[:dim]) == (*tensor.shape, *tensor.stride())
            and found.storage_offset == tensor.storage_offset()
            and all(
                getattr(found, name) == get(name, ctypes.c_int32, tensor)
                for name in ("dtype", "device_type", "device_index")
            )
        )

    base = probe()
    offset = get("sizes", ctypes.c_size_t, base) - base._cdata - _Geometry.sizes.offset
    if not 0 < offset < 256:  # then the sizes are not inside the TensorImpl
        return 0
    full = torch.empty(2, 3, 4, 5, 7, dtype=torch.bfloat16, device="cpu")
    probes = [base[1:].t(), base[2, 3], full[1:], full.half(), torch.empty(9, device="meta")]
    return int(offset) if all(map(matches, probes)) else 0


def _find_memory() -> tuple[int, int] | None:
    """Return `storage_offset` and `memory_offset` if every field there has the right value."""
    base = probe()
    probes = [base, base.repeat(3, 1), torch.frombuffer(bytearray(8), dtype=torch.uint8)]
    storages = [tensor.untyped_storage() for tensor in probes]
    try:
        (storage_offset,) = {
            _offset_of(storage._cdata, tensor._cdata, _HEAD_WORDS)
            for tensor, storage in zip(probes, storages)
        }
        memory_offset = _offset_of(base.data_ptr(), storages[0]._cdata, _HEAD_WORDS)
    except ValueError:
        return None
    found = [_Memory.from_address(storage._cdata + memory_offset) for storage in storages]
    if [(m.data, m.size) for m in found] != [(s.data_ptr(), s.nbytes()) for s in storages]:
        return None
    first, second, borrowed = (memory.deleter for memory in found)
    return (storage_offset, memory_offset) if first == second != borrowed else None


def _find_version(start: int, end: int) -> tuple[int, int] | None:
    """Return `counter_offset`, between these two, and `version_offset`, if both are certain."""

    def words(tensor: Tensor) -> list[int]:
        return list((ctypes.c_size_t * (end // _WORD)).from_address(tensor._cdata))

    # Of a tensor's aliases, a detached one shares its counter and `.data` does not.
    base = probe()
    aliases = [base.detach(), base.data]
    found = [
        (at, own)
        for at, (own, shared, other) in enumerate(zip(*map(words, [base, *aliases])))
        if at * _WORD > start and own == shared != other and own and other
    ]
    if len(found) != 1:
        return None
    at, counter = found[0]
    # The version follows the bookkeeping. Trying the places in order reads nothing beyond it.
    for place in range(_WORD, _HEAD_WORDS * _WORD, _WORD):
        version = ctypes.c_uint32.from_address(counter + place)
        if all(base.zero_()._version == version.value for _ in range(3)):
            return at * _WORD, place
    return None


def _find_negative_key(geometry: int) -> int:
    """Return `negative_key`, or 0 unless one bit tells a negated view from a plain one."""
    base = probe()
    views = [torch._neg_view(base), base.view_as(base)]
    negated, plain = (_Geometry.from_address(view._cdata + geometry).keys for view in views)
    return int(negated - plain) if negated > plain and bin(negated ^ plain).count("1") == 1 else 0


def _find_fields(libtorch: ctypes.CDLL) -> tuple[int, ...]:
    geometry, memory = _find_geometry(libtorch), _find_memory()
    if not geometry or not memory:
        return _NO_FIELDS
    version = _find_version(memory[0], geometry)
    negative = _find_negative_key(geometry)
    return (geometry, *memory, *version, negative) if version and negative else _NO_FIELDS


def _find_gradients(libtorch: ctypes.CDLL) -> tuple[int | None, int | None]:
    """Return `grad_of` and `undefined_impl`, or nulls unless the function does what it should."""
    if not hasattr(libtorch, _GRAD_OF):
        return None, None
    grad_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p)(
        (_GRAD_OF, libtorch)
    )
    bare, param, grad = probe(), probe().requires_grad_(), probe()
    undefined = grad_of(param._cdata)[0]
    param.grad = grad
    if (grad_of(bare._cdata)[0], grad_of(param._cdata)[0]) != (undefined, grad._cdata):
        return None, None
    return _address_of(grad_of), undefined


@torch.inference_mode(False)
def find_interpreter() -> Interpreter:
    """Find the functions and offsets; `AttributeError`, `OSError` or `ValueError` on failure."""
    # Symbols are also looked up in a library's dependencies, which here include libtorch.
    libtorch = ctypes.CDLL(torch._C.__file__)
    getters = [_address_of(getattr(libtorch, f"aoti_torch_get_{name}")) for name in _GETTERS]
    base = probe()
    words = object.__basicsize__ // _WORD + 2
    return Interpreter(
        _address_of(ctypes.pythonapi.PyList_Size),
        _address_of(ctypes.pythonapi.PyList_GetItem),
        _address_of(ctypes.pythonapi.PyDict_Next),
        _address_of(ctypes.pythonapi.PyType_IsSubtype),
        id(dict),
        id(Tensor),
        id(torch.nn.Parameter),
        _offset_of(id(type(base)), id(base), words),
        _find_dict_version(),
        # A tensor handle points to an at::Tensor, which is one pointer: `_cdata`.
        _offset_of(base._cdata, id(base), words),
        *_find_fields(libtorch),
        *_find_gradients(libtorch),
        *getters,
    )
