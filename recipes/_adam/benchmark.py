"""The cases, the check and the baselines that the Adam recipes' benchmarks share."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import itertools
import math
from typing import Any, Callable, Iterator, Mapping, Sequence, Tuple

import torch
from torch import Tensor

from ..adam_reference import adam_step, clip_factor, ema_step, global_norm
from ..bench import Case, Workload, check_close

Shape = Tuple[int, ...]
Factory = Callable[..., Any]
"""Makes an optimizer from the parameters and the keywords in `SETTINGS`."""

# Large enough that a missing term of the update shows in bf16 too.
SETTINGS: dict[str, Any] = {"lr": 0.05, "betas": (0.9, 0.95), "eps": 1e-3, "weight_decay": 0.5}
_CHECKED_STEPS = 3
_CHECKED_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 25}
# The check keeps about this many float64 copies of the elements that it compares.
_CHECK_COPIES = 20


def gpt2(layers: int, width: int) -> list[Shape]:
    norm: list[Shape] = [(width,), (width,)]

    def linear(inputs: int, outputs: int) -> list[Shape]:
        return [(inputs * width, outputs * width), (outputs * width,)]

    block = norm + linear(1, 3) + linear(1, 1) + norm + linear(1, 4) + linear(4, 1)
    return [(50257, width), (1024, width), *block * layers, *norm]


SHAPES: dict[str, list[Shape]] = {
    "gpt2-124m": gpt2(12, 768),
    "gpt2-1.5b": gpt2(48, 1600),
    "lora": [(16, 4096)] * 448,
    "tiny": [(4096,)] * 2000,
}


def adam_cases(
    device: torch.device,
    optimizer: Factory,
    deepspeed: Factory | None = None,
    *,
    ema_decay: float | None = None,
    max_grad_norm: float | None = None,
) -> Iterator[Case]:
    """The cases for `optimizer`, against torch's AdamW and, where it is installed, `deepspeed`.

    Each must keep its moments in the parameters' dtype, so that all move the same bytes. With
    `ema_decay` or `max_grad_norm`, torch's step includes torch's averaging or clipping.
    """
    options: dict[str, Any] = {"ema_decay": ema_decay, "max_grad_norm": max_grad_norm}
    options = {name: value for name, value in options.items() if value is not None}
    optimizer = functools.partial(optimizer, **options)
    baselines: dict[str, Factory] = {"torch": functools.partial(TorchSteps, **options)}
    if deepspeed and importlib.util.find_spec("deepspeed"):
        baselines["deepspeed"] = deepspeed
    on_gpu = device.type == "cuda"
    for (name, shapes), dtype in itertools.product(SHAPES.items(), (torch.float32, torch.bfloat16)):
        counts = [math.prod(shape) for shape in shapes]
        element = torch.finfo(dtype).bits // 8
        # Parameters and gradients are shared; each optimizer has two moments of its own.
        elements = sum(counts) * (2 + 2 * (1 + len(baselines))) + 2 * max(counts)
        # A step reads the gradient, and reads and writes the parameter and both moments.
        traffic = 7 * element
        if ema_decay is not None:
            elements += sum(counts) * (4 // element + 1)
            traffic += 2 * 4
        if max_grad_norm is not None:
            traffic += element
        yield Case(
            name if max_grad_norm is None else f"{name}+clip",
            dtype,
            functools.partial(workload, {device: shapes}, dtype, optimizer, baselines),
            traffic=traffic * sum(counts),
            memory=element * elements + 8 * _CHECK_COPIES * _CHECKED_ELEMENTS[device.type],
            quick=name != "gpt2-1.5b" if on_gpu else name == "tiny",
            default=on_gpu or name != "gpt2-1.5b",
        )


def from_deepspeed(name: str, **fixed: Any) -> Factory:
    """DeepSpeed's optimizer `name`. It is imported, and so compiled, on first use."""

    def make(params: Sequence[Tensor], **settings: Any) -> Any:
        factory: Factory = getattr(importlib.import_module("deepspeed.ops.adam"), name)
        return factory(params, **fixed, **settings)

    return make


class TorchSteps:
    """torch's fastest calls for the same work: clip, fused AdamW, average."""

    def __init__(
        self,
        params: Sequence[Tensor],
        ema_decay: float | None = None,
        max_grad_norm: float | None = None,
        **settings: Any,
    ) -> None:
        self.params = list(params)
        self.ema_decay, self.max_grad_norm = ema_decay, max_grad_norm
        self.optimizer = torch.optim.AdamW(params, fused=True, **settings)
        # `lerp` needs one dtype, so in bf16 this average moves fewer bytes than an fp32 one.
        self.shadows = [] if ema_decay is None else [param.detach().clone() for param in params]

    def step(self) -> None:
        if self.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.params, self.max_grad_norm, foreach=True)
        self.optimizer.step()
        if self.ema_decay is not None:
            with torch.no_grad():
                torch._foreach_lerp_(self.shadows, self.params, 1 - self.ema_decay)


def workload(
    shapes: Mapping[torch.device, Sequence[Shape]],
    dtype: torch.dtype,
    factory: Factory,
    baselines: Mapping[str, Factory],
) -> Workload:
    """Steps of `factory`'s optimizer and its baselines, over parameters of these shapes."""
    params, grads = (
        [tensor for device in shapes for tensor in _random_tensors(shapes[device], dtype, device)]
        for _ in range(2)
    )
    for param, grad in zip(params, grads):
        param.requires_grad_().grad = grad
    optimizer = factory(params, **SETTINGS)

    def reallocate() -> None:
        # The copy is made while the old gradient lives, so it has another address.
        for param in params:
            param.grad = _grad(param).clone()

    return Workload(
        kernel=optimizer.step,
        check=functools.partial(_check, optimizer, params),
        rivals={name: _step_of(baseline, params) for name, baseline in baselines.items()},
        variants={"grads kept": None, "grads new": reallocate},
    )


def _step_of(factory: Factory, params: Sequence[Tensor]) -> Callable[[], object]:
    """Return a step that creates its optimizer on first call, so that setup cannot fail on it."""
    optimizer = functools.lru_cache(maxsize=None)(lambda: factory(params, **SETTINGS))
    return lambda: optimizer().step()


def _random_tensors(
    shapes: Sequence[Shape], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """Fill separate tensors from one repeated random buffer, since a CPU draws numbers slowly."""
    ring = (0.1 * torch.randn(4_000_037, device=device)).to(dtype)
    tensors, position = [], 0
    for shape in shapes:
        tensors.append(torch.empty(shape, dtype=dtype, device=device))
        rest = tensors[-1].view(-1)
        while rest.numel():
            part = ring[position : position + rest.numel()]
            rest[: part.numel()] = part
            rest, position = rest[part.numel() :], (position + part.numel()) % ring.numel()
    return tensors


def _grad(param: Tensor) -> Tensor:
    assert param.grad is not None
    return param.grad


def _check(optimizer: Any, params: Sequence[Tensor]) -> None:
    """Compare each of a few steps with the reference, started from the state before that step.

    It looks at elements spread evenly over every tensor, from the last one down. The stride is
    odd, so they fall on every lane of a vector and every thread of a block.
    """
    total = sum(param.numel() for param in params)
    stride = total // _CHECKED_ELEMENTS[params[0].device.type] + 1 | 1

    def sample(tensors: Iterator[Tensor] | Sequence[Tensor]) -> Tensor:
        flat = (tensor.detach().view(-1) for tensor in tensors)
        parts = (values[(len(values) - 1) % stride :: stride] for values in flat)
        return torch.cat([part.to(params[0].device) for part in parts])

    values = sample(params)
    state = [values, torch.zeros_like(values), torch.zeros_like(values)]
    shadow = values
    for step in range(1, _CHECKED_STEPS + 1):
        grads = sample(map(_grad, params))
        if getattr(optimizer, "max_grad_norm", None) is not None:
            norm = global_norm(map(_grad, params))
            grads = grads.double() * clip_factor(norm, optimizer.max_grad_norm)
        expected = adam_step(state[0], grads, state[1], state[2], step, **SETTINGS)
        optimizer.step()
        names = ("exp_avg", "exp_avg_sq")
        state = [sample(params), *(sample(optimizer.state[p][n] for p in params) for n in names)]
        for name, actual, wanted in zip(("the parameter", *names), state, expected):
            check_close(f"after step {step}, {name}", actual, wanted)
        if hasattr(optimizer, "ema_decay"):
            wanted = ema_step(shadow, state[0], optimizer.ema_decay, step)
            shadow = sample(optimizer.state[param]["shadow"] for param in params)
            check_close(f"after step {step}, shadow", shadow, wanted)
        for param in params:
            _grad(param).mul_(-1.25)
