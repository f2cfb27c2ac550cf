"""The tables that an optimizer builds once, and reuses until one of its tensors changes."""

from __future__ import annotations

from itertools import chain
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor

from .._survey import Groups, Watcher
from . import sharding
from . import state as checks
from .abi import Kernel, Slot, StepInputs
from .sharding import local


def _local_parts(groups: Groups, state: dict[Tensor, Any]) -> tuple[Groups, dict[Tensor, Any]]:
    return [list(map(local, params)) for params in groups], {
        local(param): {key: local(value) for key, value in entry.items()}
        for param, entry in state.items()
        if isinstance(entry, dict)
    }


class Plan:
    """A checked table of parameters and state for each device.

    Each step surveys every parameter, state tensor and gradient, and uses the plan only if their
    addresses and layouts still match. A plan keeps no reference to a state tensor, so state that
    is offloaded or deleted is freed at once.
    """

    def __init__(
        self,
        groups: Groups,
        state: dict[Tensor, Any],
        kernels: Mapping[str, type[Kernel]],
        extras: checks.Extras,
        watcher: Watcher,
    ) -> None:
        self._group_sizes = list(map(len, groups))
        params = list(chain(*groups))
        self._ranks = sharding.Ranks(params) if any(map(sharding.is_sharded, params)) else None
        slots = self._make_slots(groups, state, kernels, extras)
        self._grad_dtypes = {slot.position: slot.grad_dtype for slot in slots}
        surveyed = _local_parts(groups, state) if self._ranks else (groups, state)
        self._watch = watcher(*surveyed)
        self.grads = self._watch.addresses  # as `locate` last found them

        by_device: dict[torch.device, list[Slot]] = {}
        for slot in slots:
            by_device.setdefault(slot.param.device, []).append(slot)
        # GPUs come first: they keep working while the CPU does its share.
        self.devices = sorted(by_device, key=lambda device: device.type == "cpu")
        self._kernels = [
            kernels[device.type](device, by_device[device], len(params), len(groups))
            for device in self.devices
        ]
        # Last and twice, since taking an address ends copy-on-write sharing and so moves a tensor.
        self._watch.fingerprint(*surveyed)
        self._fingerprint = self._watch.fingerprint(*surveyed)
        # A shortcut that declines wastes a survey, so make none that would always decline.
        self.shortcut = None
        plain = all(type(param) in (Tensor, torch.nn.Parameter) for param in params)
        if len(self._kernels) == 1 and plain and not self._ranks and not extras.shadow:
            self.shortcut = self._kernels[0].shortcut(self._watch, self._fingerprint)

    def _make_slots(
        self,
        groups: Groups,
        state: dict[Tensor, Any],
        kernels: Mapping[str, type[Kernel]],
        extras: checks.Extras,
    ) -> list[Slot]:
        members = [(number, param) for number, params in enumerate(groups) for param in params]
        slots = []
        for position, (group, param) in enumerate(members):
            grad = param.grad
            problem = checks.param_problem(param, kernels)
            # A parameter with state keeps its slot, so a missing gradient needs no new plan.
            if grad is None and (problem or not state.get(param)):
                continue
            if problem:
                raise RuntimeError(f"{self._name(position)} {problem}")
            if grad is not None:
                self._check_grad(position, self._local_grad(position, param), local(param))
            arrays = checks.conform(
                state.setdefault(param, {}), param, extras, self._name(position)
            )
            grad_dtype = param.dtype if grad is None else grad.dtype
            weight = self._ranks.weight(param) if self._ranks else 1.0
            slots.append(Slot(position, group, local(param), arrays, grad_dtype, weight))

        if overlap := checks.first_overlap([slot.param for slot in slots]):
            first, second = (self._name(slots[i].position) for i in overlap)
            raise RuntimeError(f"{first} and {second} share memory; pass the optimizer only one")
        return slots

    def _name(self, position: int) -> str:
        group = 0
        while position >= self._group_sizes[group]:
            position -= self._group_sizes[group]
            group += 1
        return checks.name_of(position, group)

    def _check_grad(self, position: int, grad: Tensor, param: Tensor) -> None:
        if problem := checks.grad_problem(grad, param):
            raise RuntimeError(f"the gradient of {self._name(position)} {problem}")

    def _local_grad(self, position: int, param: Tensor) -> Any:
        grad = param.grad
        if grad is None:
            return None
        if problem := sharding.placement_problem(grad, param):
            raise RuntimeError(f"the gradient of {self._name(position)} {problem}")
        return sharding.local_like(param, grad)

    def locate(self, groups: Groups, state: dict[Tensor, Any]) -> Sequence[Any] | None:
        """Find the gradients for the kernels; return None if the step needs a new plan.

        Otherwise return the temporaries that the kernels will read. They must outlive `run`.
        """
        watch = self._watch
        if self._ranks:
            if watch.fingerprint(*_local_parts(groups, state)) != self._fingerprint:
                return None
            grads = [self._local_grad(*member) for member in enumerate(chain(*groups))]
            return grads if watch.read(grads) else self._take_unfamiliar(groups, grads)
        if watch.fingerprint(groups, state) != self._fingerprint:
            return None
        return () if watch.read_gradients(groups) else self._take_unfamiliar(groups, [])

    def _take_unfamiliar(self, groups: Groups, grads: list[Any]) -> list[Any] | None:
        watch, params, temporaries = self._watch, list(chain(*groups)), list(grads)
        for position in watch.unfamiliar():
            param = local(params[position])
            grad = grads[position] if grads else params[position].grad
            assert grad is not None, "only a tensor has a layout"
            if grad.dtype != self._grad_dtypes.get(position):
                return None
            self._check_grad(position, grad, param)
            usable = checks.laid_out_like(param, grad, grad.dtype)
            if usable is grad:
                watch.familiar[position] = watch.layouts[position]
            else:
                temporaries.append(usable)
                self.shortcut = None
            if usable.numel():
                watch.addresses[position] = usable.data_ptr()
        return temporaries

    def run(self, inputs: StepInputs, max_grad_norm: float | None) -> Tensor | None:
        """Update on every device; if that includes clipping, return the squared norm."""
        squared_norm = None
        for kernel in self._kernels:
            kernel.bind(inputs)
        if max_grad_norm is not None:
            squared_norm = self._squared_norm()
            for kernel in self._kernels:
                kernel.clip(squared_norm, max_grad_norm)
        for kernel in self._kernels:
            kernel.update()
        return squared_norm

    def _squared_norm(self) -> Tensor:
        parts = [kernel.squared_norm() for kernel in self._kernels]
        total = parts[0] if parts else torch.zeros((), dtype=torch.float32, device="cpu")
        for part in parts[1:]:
            # A number on the CPU goes to a GPU as the argument of the addition.
            total = total + (part.to(total.device) if part.is_cuda else part)
        return self._ranks.add_up(total) if self._ranks else total

    def mark_changed(self, groups: Groups) -> None:
        """Tell autograd of the tensors that `run` wrote to."""
        self._watch.mark_changed(groups)
        if self._ranks:
            self._watch.mark_changed([list(map(local, chain(*groups)))])
