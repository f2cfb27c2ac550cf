"""Launches csrc/fused_adam.cu on torch's current stream."""

from __future__ import annotations

import functools
from ctypes import (
    POINTER,
    Structure,
    addressof,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any, Callable, Mapping, Sequence

import torch
from torch import Tensor

from .._adam.abi import Kernel, Scalars, Shortcut, Slot
from .._survey import Groups, Watch
from .batches import Batch, divide

# Mirrors kDeclinedStep in csrc/fused_adam.cu.
_DECLINED = -1


def _public_stream(index: int) -> int:
    return int(torch.cuda.current_stream(index).cuda_stream)


# The private functions are several times faster: a `Stream` object takes longer than a launch.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)
_current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)


class _Target(Structure):
    """Mirrors Target in csrc/fused_adam.cu."""

    _fields_ = (
        *((name, c_void_p) for name in ("step", "batches", "sums", "readers")),
        ("batch_count", c_int32),
        ("device", c_int32),
    )


class CudaKernel(Kernel):
    recipe = "fused_adam"

    def __init__(
        self, device: torch.device, slots: Sequence[Slot], param_count: int, group_count: int
    ) -> None:
        super().__init__(device, slots, param_count, group_count)

        def ask(name: str, *values: int) -> int:
            types = [c_int] * len(values)
            return int(self.library.function(f"fused_adam_{name}", c_int, *types)(*values))

        batches = divide(slots, self.chunks, ask("words"), ask("words_per_group"))
        self._batches = (Batch * len(batches))(*batches)
        sums = 1 + sum(ask("partial_count", batch.chunk_count) for batch in batches)
        self._sums = torch.empty(sums, dtype=torch.float32, device=device)
        self.total = self._sums[0]
        self._readers = torch.zeros(param_count, dtype=torch.int32, device=device)
        self._index = device.index
        self.current_stream: Callable[[], int] = functools.partial(_current_stream, device.index)
        self.last_stream: int | None = None

        self.target = _Target(
            *map(addressof, (self.step, self._batches)),
            self._sums.data_ptr(),
            self._readers.data_ptr(),
            len(batches),
            self._index,
        )
        types = (POINTER(_Target), c_char_p, c_void_p)
        self._norm, self._update = (
            self.library.function(f"fused_adam_{name}", c_int, *types) for name in ("norm", "step")
        )

    def shortcut(self, watch: Watch, fingerprint: int) -> Shortcut | None:
        return CudaShortcut(self, watch, fingerprint)

    def squared_norm(self) -> Tensor:
        self._launch(self._norm)
        return self.total

    def update(self) -> None:
        self._launch(self._update)

    def _launch(self, entry: Any) -> None:
        if _current_device() != self._index:
            # Unlike the library's own guard, torch's creates no context on the device it restores.
            with torch.cuda.device(self._index):
                self._launch(entry)
            return
        stream = self.current_stream()
        if stream != self.last_stream:
            # Or the allocator could reuse them while this stream still reads them. A kernel that
            # was captured is never freed before its optimizer.
            if not self.capturing:
                for tensor in (self.table, self._readers, self._sums):
                    tensor.record_stream(torch.cuda.current_stream())
            self.last_stream = stream
        if code := entry(self.target, self.grads, stream):
            self.library.check(code, self.device)


class CudaShortcut:
    """A `Shortcut` for as long as steps stay on one stream.

    A survey empties the CPU's caches, so Python code that runs after it is several times slower.
    """

    def __init__(self, kernel: CudaKernel, watch: Watch, fingerprint: int) -> None:
        self.squared_norm = kernel.total
        self._kernel, self._watch = kernel, watch  # `_call` points into both
        entry = kernel.library.function(
            "fused_adam_shortcut",
            c_int,
            *(c_void_p, c_void_p, c_uint64),
            *(py_object, py_object, c_char_p, c_float, c_float, c_void_p),
            hold_gil=True,
        )
        self._call = functools.partial(entry, addressof(kernel.target), watch.handle, fingerprint)

    def step(
        self,
        settings: Sequence[Mapping[str, Any]],
        groups: Groups,
        state: dict[Tensor, Any],
        adamw: bool,
        grad_factor: float,
        max_grad_norm: float | None,
        scalars: Scalars | None,
    ) -> bool:
        kernel = self._kernel
        stream = kernel.current_stream()
        if stream != kernel.last_stream:
            return False
        packed = kernel.pack_groups(settings, adamw)
        if scalars or kernel.has_scalars:
            kernel.bind_scalars(scalars)
        code: int = self._call(groups, state, packed, grad_factor, max_grad_norm or -1.0, stream)
        if code > 0:
            kernel.library.check(code, kernel.device)
        return code != _DECLINED
