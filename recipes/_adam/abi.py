"""The structs of csrc/adam.h, and the interface between the optimizer and a device's kernel."""

from __future__ import annotations

import ctypes
import struct
from abc import ABC, abstractmethod
from array import array
from typing import Any, ClassVar, Mapping, NamedTuple, Protocol, Sequence

import torch
from torch import Tensor

from .. import native_loader
from .._survey import Groups, Watch
from .sharding import local

UNSUPPORTED_IN_GROUPS = ("amsgrad", "maximize", "differentiable")
"""Keys of torch's parameter groups that would change the result if they were ignored."""
_SLOT = struct.Struct("=6Qq2i3Bxid")
_GROUP = struct.Struct("=Q5d2i")


class Slot(NamedTuple):
    """A parameter, or this rank's part of it, with the state that has been laid out like it."""

    position: int  # among all the optimizer's parameters
    group: int
    param: Tensor
    state: Mapping[str, Tensor]  # only what the kernel is to update
    grad_dtype: torch.dtype
    norm_weight: float


class Step(ctypes.Structure):
    _fields_ = (
        ("slots", ctypes.c_void_p),
        ("slot_of_chunk", ctypes.c_void_p),
        ("grads", ctypes.c_void_p),
        ("grad_scale", ctypes.c_void_p),
        ("found_inf", ctypes.c_void_p),
        ("squared_norm", ctypes.c_void_p),
        ("ema_updates", ctypes.c_void_p),
        ("groups", ctypes.c_char_p),
        ("group_starts", ctypes.c_char_p),
        ("grad_factor", ctypes.c_float),
        ("max_grad_norm", ctypes.c_float),
        ("ema_rest", ctypes.c_float),
        ("slot_count", ctypes.c_int32),
        ("group_count", ctypes.c_int32),
    )


class Scalars(NamedTuple):
    """What a `GradScaler` and a moving average add to a step."""

    grad_scale: Tensor | None = None
    found_inf: Tensor | None = None
    ema_decay: float = 1.0
    ema_updates: Tensor | None = None


class StepInputs(NamedTuple):
    """All that can differ between two steps over the same tensors."""

    grads: bytes  # an address for each of the optimizer's parameters; 0 if it has no gradient
    groups: Sequence[Mapping[str, Any]]
    adamw: bool
    grad_factor: float
    scalars: Scalars | None
    capturing: bool


_NO_SCALARS = Scalars()


def _pack_slot(slot: Slot, first_chunk: int, chunk_size: int) -> bytes:
    state = slot.state
    keys = ("exp_avg", "exp_avg_sq", "master_param", "shadow", "step")
    return _SLOT.pack(
        slot.param.data_ptr(),
        *(state[key].data_ptr() if key in state else 0 for key in keys),
        slot.param.numel(),
        first_chunk,
        slot.group,
        native_loader.DTYPE_CODES[slot.param.dtype],
        native_loader.DTYPE_CODES[slot.grad_dtype],
        native_loader.DTYPE_CODES[state["exp_avg"].dtype],
        chunk_size,
        slot.norm_weight,
    )


def _widest_element(slot: Slot) -> int:
    # Master weights come with fp32 moments.
    dtypes = (slot.param.dtype, slot.grad_dtype, slot.state["exp_avg"].dtype)
    return 4 if torch.float32 in dtypes or "shadow" in slot.state else 2


class Shortcut(Protocol):
    """One kernel's whole step in one native call, which keeps the interpreter lock."""

    squared_norm: Tensor
    """The squared gradient norm of the last step that clipped."""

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
        """Survey, update and tell autograd. Return False, with nothing done, if anything is new."""


class Kernel(ABC):
    """One device's kernel, bound to a table of the tensors there. It keeps none of them alive.

    A step calls `bind`, then `squared_norm` and `clip` if it clips, then `update`. Only `bind` and
    `clip` can wait for another device, so several devices can go through each phase together.
    """

    recipe: ClassVar[str]

    def __init__(
        self, device: torch.device, slots: Sequence[Slot], param_count: int, group_count: int
    ) -> None:
        self.device = device
        self.library = native_loader.load(self.recipe)
        self.grads, self.capturing, self.has_scalars = b"", False, False  # as last bound
        self._on_gpu = device.type != "cpu"
        self._scalars: list[Tensor] = []  # what `self.step` points to
        chunk_bytes = self.library.function("adam_chunk_bytes", ctypes.c_int)()

        rows = [bytes(_SLOT.size)] * param_count
        slot_of_chunk = array("i")
        group_starts = array("i")
        self.chunks: list[range] = []  # of each of `slots`
        for slot in slots:
            group_starts.extend([len(slot_of_chunk)] * (slot.group + 1 - len(group_starts)))
            chunk_size = chunk_bytes // _widest_element(slot)
            rows[slot.position] = _pack_slot(slot, len(slot_of_chunk), chunk_size)
            chunks = max(1, -(-slot.param.numel() // chunk_size))
            self.chunks.append(range(len(slot_of_chunk), len(slot_of_chunk) + chunks))
            slot_of_chunk += array("i", [slot.position]) * chunks
        group_starts.extend([len(slot_of_chunk)] * (group_count + 1 - len(group_starts)))
        self.chunk_count = len(slot_of_chunk)

        table = bytearray().join([*rows, slot_of_chunk.tobytes()])
        self.table = torch.frombuffer(table, dtype=torch.uint8).to(device, copy=True)
        self.step = Step(
            slots=self.table.data_ptr(),
            slot_of_chunk=self.table.data_ptr() + param_count * _SLOT.size,
            group_starts=group_starts.tobytes(),
            slot_count=param_count,
            group_count=group_count,
        )

    def bind(self, inputs: StepInputs) -> None:
        """Bring this step's inputs to the device."""
        self.grads, self.capturing = inputs.grads, inputs.capturing
        step = self.step
        step.groups = self.pack_groups(inputs.groups, inputs.adamw)
        step.squared_norm = None
        step.grad_factor = inputs.grad_factor
        self.bind_scalars(inputs.scalars)

    def bind_scalars(self, scalars: Scalars | None) -> None:
        """Call this after `pack_groups`. It may be left out while neither step has any."""
        step, given, self.has_scalars = self.step, scalars or _NO_SCALARS, scalars is not None
        step.grad_scale = self._scalar(given.grad_scale)
        step.found_inf = self._scalar(given.found_inf)
        step.ema_updates = self._scalar(given.ema_updates)
        step.ema_rest = 1 - given.ema_decay

    @abstractmethod
    def squared_norm(self) -> Tensor:
        """Start to measure this device's gradients. The next call overwrites the result."""

    def clip(self, squared_norm: Tensor, max_norm: float) -> None:
        """Make `update` scale gradients whose norm, over all devices, is above `max_norm`."""
        self.step.squared_norm = self._scalar(squared_norm)
        self.step.max_grad_norm = max_norm

    @abstractmethod
    def update(self) -> None:
        """Start to update every tensor of the table that has a gradient."""

    def shortcut(self, watch: Watch, fingerprint: int) -> Shortcut | None:
        """Return this kernel's shortcut, if any. It is valid while the fingerprint is the same."""
        return None

    def pack_groups(self, groups: Sequence[Mapping[str, Any]], adamw: bool) -> bytes:
        """Release the last step's scalars on the device, and pack this step's `Group` structs."""
        self._scalars.clear()
        packed = []
        for group in groups:
            for name in UNSUPPORTED_IN_GROUPS:  # torch's can be switched on at any time
                if group.get(name):
                    raise NotImplementedError(f"`{name}` is not supported")
            lr, lr_on_device = group["lr"], 0
            if self._on_gpu and type(lr) is not float and getattr(lr, "is_cuda", False):
                lr, lr_on_device = 0.0, self._scalar(lr)
            beta1, beta2 = group["betas"]
            numbers = (lr, beta1, beta2, group["eps"], group["weight_decay"])
            switches = (bool(adamw), bool(group["bias_correction"]))
            packed.append(_GROUP.pack(lr_on_device, *numbers, *switches))
        return b"".join(packed)

    def _scalar(self, value: Tensor | float | None) -> int:
        """Return the address of `value` as one fp32 number on this device; 0 for None."""
        if value is None:
            return 0
        tensor: Tensor = (
            local(value) if isinstance(value, Tensor) else torch.tensor(value, device="cpu")
        )
        if tensor.numel() != 1:
            raise ValueError(f"expected one number, and got a tensor of {tensor.numel()}")
        if tensor.dtype != torch.float32 or tensor.device != self.device:
            tensor = tensor.detach().to(self.device, torch.float32, non_blocking=self._on_gpu)
        self._scalars.append(tensor)
        return tensor.data_ptr()
