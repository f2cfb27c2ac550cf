"""`HybridAdam` against torch's fused AdamW, on the CPU alone and beside a GPU."""

from __future__ import annotations

import dataclasses
import math
from typing import Callable, Iterator

import torch

from .._adam.benchmark import SHAPES, TorchSteps, adam_cases, workload
from ..bench import Case, Workload
from . import HybridAdam

# GPT-2 XL's last two blocks and final norm: about as long on a CPU as the rest on a large GPU.
_OFFLOADED = 2 * 12 + 2


def cases(device: torch.device) -> Iterator[Case]:
    yield from (case for case in adam_cases(device, HybridAdam) if case.label == "tiny/fp32")
    if torch.cuda.is_available():
        count = sum(map(math.prod, SHAPES["gpt2-1.5b"][-_OFFLOADED:]))
        # The limit is that of the CPU's share: time near it means that the GPU's is hidden.
        yield Case(
            "offload", torch.float32, _offload, traffic=28 * count, memory=32 * count, quick=False
        )


def _offload() -> Workload:
    shapes = SHAPES["gpt2-1.5b"]
    split = {torch.device("cuda"): shapes[:-_OFFLOADED], torch.device("cpu"): shapes[-_OFFLOADED:]}
    plain = workload(split, torch.float32, HybridAdam, {"torch": TorchSteps})
    return dataclasses.replace(
        plain,
        kernel=_waited(plain.kernel),
        rivals={name: _waited(call) for name, call in plain.rivals.items()},
        variants={name: before and _waited(before) for name, before in plain.variants.items()},
    )


def _waited(call: Callable[[], object]) -> Callable[[], object]:
    """Make `call` wait for the GPU, which the timer of a CPU recipe does not do."""

    def call_and_wait() -> None:
        call()
        torch.cuda.synchronize()

    return call_and_wait
