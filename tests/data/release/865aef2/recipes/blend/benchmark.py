"""The cases of `toolpin bench blend`."""

import functools

import torch

from ..bench import Case, Workload, check_close
from . import reference, scaled_add

DEVICES = ("cuda", "cpu")

SCALE = 0.3


def cases(device):
    count = 1 << (26 if device.type == "cuda" else 22)
    yield Case(
        f"{count >> 20}m",
        torch.float32,
        functools.partial(_workload, count, device),
        traffic=3 * 4 * count,  # Two reads and one write of four bytes for each element.
        memory=96 * count,
    )


def _workload(count, device):
    x, y = torch.randn(2, count, device=device)

    def check():
        check_close("the sum", scaled_add(x, y, SCALE), reference.scaled_add(x, y, SCALE))

    return Workload(
        kernel=lambda: scaled_add(x, y, SCALE),
        check=check,
        rivals={"torch": lambda: torch.add(y, x, alpha=SCALE)},
    )
