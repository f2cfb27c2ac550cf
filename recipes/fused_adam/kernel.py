"""Launches csrc/fused_adam.cu on torch's current stream."""

from __future__ import annotations

import ctypes
import functools
from typing import Callable, Sequence

import torch
from torch import Tensor

from .._adam.abi import Kernel, Slot
from .batches import Batch, divide


def _public_stream(index: int) -> int:
    return int(torch.cuda.current_stream(index).cuda_stream)


# The private functions are several times faster: a `Stream` object takes longer than a launch.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)
_current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)


class CudaKernel(Kernel):
    recipe = "fused_adam"

    def __init__(
        self, device: torch.device, slots: Sequence[Slot], param_count: int, group_count: int
    ) -> None:
        super().__init__(device, slots, param_count, group_count)

        def ask(name: str, *values: int) -> int:
            types = [ctypes.c_int] * len(values)
            return int(self.library.function(f"fused_adam_{name}", ctypes.c_int, *types)(*values))

        batches = divide(slots, self.chunks, ask("words"), ask("words_per_group"))
        self._batches = (Batch * len(batches))(*batches)
        sums = 1 + sum(ask("partial_count", batch.chunk_count) for batch in batches)
        self._sums = torch.empty(sums, dtype=torch.float32, device=device)
        self._squared_norm = self._sums[0]
        self._readers = torch.zeros(param_count, dtype=torch.int32, device=device)
        self._index = device.index
        self._stream: int | None = None

        pointer, number = ctypes.c_void_p, ctypes.c_int
        types = (pointer, pointer, number, pointer, number, pointer, pointer)
        fixed = (ctypes.addressof(self.step), ctypes.addressof(self._batches), len(batches))
        self._norm, self._update = (
            functools.partial(
                self.library.function(f"fused_adam_{name}", number, *types),
                *(*fixed, scratch.data_ptr(), self._index),
            )
            for name, scratch in (("norm", self._sums), ("step", self._readers))
        )

    def squared_norm(self) -> Tensor:
        self._launch(self._norm)
        return self._squared_norm

    def update(self) -> None:
        self._launch(self._update)

    def _launch(self, entry: Callable[[bytes, int], int]) -> None:
        if _current_device() != self._index:
            # Unlike the library's own guard, torch's creates no context on the device it restores.
            with torch.cuda.device(self._index):
                self._launch(entry)
            return
        stream = _current_stream(self._index)
        if stream != self._stream:
            # Or the allocator could reuse them while this stream still reads them. A kernel that
            # was captured is never freed before its optimizer.
            if not self.capturing:
                for tensor in (self.table, self._readers, self._sums):
                    tensor.record_stream(torch.cuda.current_stream())
            self._stream = stream
        if code := entry(self.grads, stream):
            self.library.check(code, self.device)
