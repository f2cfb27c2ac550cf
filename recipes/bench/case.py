"""The classes and functions that a recipe's `benchmark.py` uses."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Mapping

import torch
from torch import Tensor

Call = Callable[[], object]

_DTYPE_NAMES = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
}


class WrongResult(AssertionError):
    """A kernel disagrees with its reference."""


@dataclass(frozen=True)
class Workload:
    """The calls of one case, over inputs that are allocated."""

    kernel: Call
    check: Call
    """Runs the kernel and raises `WrongResult` if it is wrong. Nothing is timed until it passes."""
    rivals: Mapping[str, Call] = field(default_factory=dict)
    """The baselines, by name. A baseline whose first call raises is skipped, with a note."""
    variants: Mapping[str, Call | None] = field(default_factory=lambda: {"": None})
    """Conditions to time under, each with a function to run, untimed, before every call."""


@dataclass(frozen=True)
class Case:
    """One size and dtype to measure. It allocates nothing until `setup` is called."""

    name: str
    dtype: torch.dtype
    setup: Callable[[], Workload]
    traffic: int
    """The fewest bytes that one call can read and write."""
    memory: int
    """The most bytes in use at once, by the check and the baselines too."""
    quick: bool = True
    """Whether `--quick` includes it."""
    default: bool = True
    """Whether it runs without being named by `--case`."""

    @property
    def dtype_name(self) -> str:
        return _DTYPE_NAMES.get(self.dtype, str(self.dtype).replace("torch.", ""))

    @property
    def label(self) -> str:
        return f"{self.name}/{self.dtype_name}"


def check_close(what: str, actual: Tensor, expected: Tensor, *, slack: float = 1e-5) -> None:
    """Raise `WrongResult` unless every element of `actual` is `expected`, up to rounding.

    An element may be off by one unit in the last place of its own dtype, plus `slack` times the
    sum of its size and the mean size, for the fp32 arithmetic that led to it.
    """
    if actual.shape != expected.shape:
        raise WrongResult(f"{what} has shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    limits = torch.finfo(actual.dtype)
    expected = expected.detach().to(torch.float64).flatten()
    actual = actual.detach().to(expected).flatten()
    size = expected.abs().nan_to_num(nan=0.0, posinf=0.0)
    allowed = limits.eps * size.clamp(min=limits.tiny) + slack * (size + size.mean())
    wrong = ~(((actual - expected).abs() <= allowed) | (actual == expected))
    if wrong.any():
        first = int(wrong.to(torch.uint8).argmax())
        raise WrongResult(
            f"{what} is wrong in {int(wrong.sum()):,} of {wrong.numel():,} elements; the first "
            f"is {float(actual[first]):.9g} where the reference has {float(expected[first]):.9g}"
        )
