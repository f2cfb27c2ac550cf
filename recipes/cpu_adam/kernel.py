"""Calls csrc/cpu_adam.cpp with the chosen instruction set and torch's number of threads."""

from __future__ import annotations

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof, c_bool, c_char_p, c_int, c_uint64, c_void_p, cast, py_object
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor

from .. import native_loader
from .._adam.abi import Kernel, Scalars, Shortcut, Slot
from .._survey import Groups, Watch

_ISA_VARIABLE = "TOOLPIN_CPU_ISA"
_IMPORTING_PROCESS = os.getpid()
# A thread takes about this many elements at a time: one full chunk, or many small tensors.
_BATCH_ELEMENTS = 1 << 16
# Below this many elements, a step keeps the interpreter lock: for up to 25 ms on a server.
_SMALL = 1 << 27


@functools.lru_cache(maxsize=None)
def _available() -> dict[str, int]:
    library = native_loader.load(CpuKernel.recipe)
    count = library.function("cpu_adam_isa_count", c_int)()
    name_of = library.function("cpu_adam_isa_name", c_char_p, c_int)
    return {name.decode(): isa for isa in range(count) if (name := name_of(isa))}


def instruction_sets() -> list[str]:
    """Return the code paths that this processor can run, fastest first."""
    return list(_available())


def instruction_set() -> str:
    """Return the path that a new optimizer takes: the fastest, or `$TOOLPIN_CPU_ISA`."""
    names = instruction_sets()
    name = os.environ.get(_ISA_VARIABLE) or names[0]
    if name not in names:
        raise ValueError(f"`{_ISA_VARIABLE}` is `{name}`; this processor has {', '.join(names)}")
    return name


@functools.lru_cache(maxsize=None)
def _fresh_thread(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, f"cpu_adam-{process}")


class CpuKernel(Kernel):
    recipe = "cpu_adam"

    def __init__(
        self, device: torch.device, slots: Sequence[Slot], param_count: int, group_count: int
    ) -> None:
        super().__init__(device, slots, param_count, group_count)
        self._isa = _available()[instruction_set()]
        elements = sum(slot.param.numel() for slot in slots)
        self._batch = max(1, min(64, _BATCH_ELEMENTS * self.chunk_count // max(1, elements)))
        self._is_small = elements < _SMALL
        self.sums = torch.empty(1 + self.chunk_count, dtype=torch.float32, device=device)
        arguments = (c_void_p, c_int, c_int, c_int)
        self._norm = self.library.function("cpu_adam_norm", None, *arguments, c_void_p)
        self._update = self.library.function("cpu_adam_step", None, *arguments)

    def shortcut(self, watch: Watch, fingerprint: int) -> Shortcut | None:
        return CpuShortcut(self, watch, fingerprint) if self._is_small else None

    def arguments(self, threads: int) -> tuple[int, ...]:
        """Those that every entry point takes."""
        return addressof(self.step), self._isa, threads, self._batch

    @staticmethod
    def needs_fresh_thread(threads: int) -> bool:
        """After a fork, GNU OpenMP waits forever for the workers that this thread had before."""
        return threads > 1 and os.getpid() != _IMPORTING_PROCESS

    def squared_norm(self) -> Tensor:
        self._call(self._norm, self.sums.data_ptr())
        return self.sums[0]

    def update(self) -> None:
        self._call(self._update)

    def _call(self, entry: Any, *more: int) -> None:
        threads = torch.get_num_threads()
        arguments = (*self.arguments(threads), *more)
        self.step.grads = cast(c_char_p(self.grads), c_void_p).value
        if not self.needs_fresh_thread(threads):
            entry(*arguments)
            return
        done = _fresh_thread(os.getpid()).submit(entry, *arguments)
        try:
            done.result()
        except KeyboardInterrupt:
            done.result()  # The kernel still uses memory that unwinding would free.
            raise


class CpuShortcut:
    """A `Shortcut` for a short step.

    It keeps the interpreter lock, so no other thread can free a tensor. Taking a reference to each
    instead would cost as much as updating a small one.
    """

    def __init__(self, kernel: CpuKernel, watch: Watch, fingerprint: int) -> None:
        self.squared_norm = kernel.sums[0]
        self._kernel, self._watch, self._fingerprint = kernel, watch, fingerprint
        self._call = kernel.library.function(
            "cpu_adam_shortcut",
            c_bool,
            *(c_void_p, c_uint64, py_object, py_object, c_void_p, c_int, c_int, c_int, c_void_p),
            hold_gil=True,
        )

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
        if kernel.needs_fresh_thread(threads := torch.get_num_threads()):
            return False
        kernel.step.groups = kernel.pack_groups(settings, adamw)
        kernel.bind_scalars(scalars)
        kernel.step.grad_factor, kernel.step.max_grad_norm = grad_factor, max_grad_norm or -1.0
        surveyed = (self._watch.handle, self._fingerprint, groups, state)
        done: bool = self._call(*surveyed, *kernel.arguments(threads), kernel.sums.data_ptr())
        return done
