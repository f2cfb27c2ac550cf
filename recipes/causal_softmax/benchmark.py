"""`causal_softmax`, forward and backward, against `torch.compile` and eager torch."""

from __future__ import annotations

import importlib
import itertools
import math
from functools import lru_cache, partial
from typing import Any, Callable, Iterator, Sequence

import torch
from torch import Tensor

from ..bench import Case, Workload, check_close
from . import causal_softmax, reference

SCALE = 0.125
# Calls take turns over enough inputs to read this much: several times any GPU's L2 cache.
_ROTATION_BYTES = 512 << 20

# Matrices, length, dtype, and whether `--quick` runs it.
_SIZES = (
    (64, 1024, torch.bfloat16, True),
    (32, 2048, torch.bfloat16, False),
    (16, 4096, torch.bfloat16, False),
    (32, 2048, torch.float16, False),
    (32, 2048, torch.float32, False),
    (32, 2047, torch.bfloat16, False),
    (2, 16384, torch.bfloat16, False),
)

Softmax = Callable[[Tensor], Tensor]


def sizes(shape: Sequence[int], dtype: torch.dtype) -> tuple[int, int]:
    """The bytes of the matrices, and of their visible half."""
    matrices, length, _ = shape
    row_bytes = matrices * length * torch.finfo(dtype).bits // 8
    return row_bytes * length, row_bytes * (length + 1) // 2


def cases(device: torch.device) -> Iterator[Case]:
    for matrices, length, dtype, quick in _SIZES:
        shape = (matrices, length, length)
        whole, visible = sizes(shape, dtype)
        for name, setup, inputs in (("fwd", _forward, 1), ("bwd", _backward, 2)):
            copies = math.ceil(_ROTATION_BYTES / (inputs * visible))
            yield Case(
                f"{name}-{matrices}x{length}",
                dtype,
                partial(setup, partial(_random, copies, shape, dtype, device)),
                # The masked half is written but never read.
                traffic=whole + inputs * visible,
                # The second term is the check of one matrix in float64.
                memory=(6 * copies + 4) * whole + 80 * length**2,
                quick=quick,
            )


def _random(
    copies: int, shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    return [torch.randn(shape, dtype=dtype, device=device).div_(SCALE) for _ in range(copies)]


def _ours(x: Tensor) -> Tensor:
    return causal_softmax(x, SCALE)


def _in_torch(x: Tensor, masked: Tensor) -> Tensor:
    return (x * SCALE).masked_fill(masked, float("-inf")).softmax(-1)


def _baselines(like: Tensor) -> dict[str, Softmax]:
    """Return the baselines. For speed, eager torch keeps the mask and compiled code computes it."""

    @lru_cache(maxsize=None)
    def compiled() -> Any:
        # Or the later cases would pass the limit on recompilations, and run eagerly.
        importlib.import_module("torch._dynamo").reset()
        return torch.compile(
            lambda x: _in_torch(x, reference.above_diagonal(x)), fullgraph=True, dynamic=False
        )

    return {
        "torch.compile": lambda x: compiled()(x),
        "torch": partial(_in_torch, masked=reference.above_diagonal(like)),
    }


def _forward(random: Callable[[], list[Tensor]]) -> Workload:
    xs = random()

    def call(softmax: Softmax, inputs: list[Tensor]) -> Callable[[], Tensor]:
        turns = itertools.cycle(inputs)
        return lambda: softmax(next(turns))

    def check() -> None:
        for x, y in zip(xs[0], _ours(xs[0])):
            check_close("the softmax", y, reference.forward(x, SCALE))

    # Only the kernel records a graph, so that no baseline has to save anything.
    tracked = [x.detach().requires_grad_() for x in xs]
    baselines = {name: call(softmax, xs) for name, softmax in _baselines(xs[0]).items()}
    return Workload(call(_ours, tracked), check, baselines)


def _backward(random: Callable[[], list[Tensor]]) -> Workload:
    xs, grads = [x.requires_grad_() for x in random()], random()

    def call(softmax: Softmax) -> Callable[[], object]:
        # Lazy, so that a baseline which cannot run fails in its first call and not in the setup.
        @lru_cache(maxsize=None)
        def graphs() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            return itertools.cycle([(softmax(x), x, grad) for x, grad in zip(xs, grads)])

        return lambda: torch.autograd.grad(*next(graphs()), retain_graph=True)

    def check() -> None:
        ys = _ours(xs[0])
        (dxs,) = torch.autograd.grad(ys, xs[0], grads[0])
        for dx, grad, y in zip(dxs, grads[0], ys.detach()):
            check_close("the gradient", dx, reference.backward(grad, y, SCALE), slack=1e-3)

    baselines = {name: call(softmax) for name, softmax in _baselines(xs[0]).items()}
    return Workload(call(_ours), check, baselines)
