"""Time the causal softmax's kernels and autograd's engine separately. It needs a GPU.

toolpin run python benchmarks/softmax_profile.py
"""

import itertools
import statistics
from functools import partial
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
timing: Any = import_module("toolpin_kernels.bench.timing")
softmax: Any = import_module("toolpin_kernels.causal_softmax")
cases: Any = import_module("toolpin_kernels.causal_softmax.benchmark")

GPU = torch.device("cuda")
EFFORT = timing.Effort(rounds=5, seconds=0.0, sample_seconds=0.01, probe_bytes=512 << 20)
# One past a multiple of 256 is the hardest: rows start unaligned, and can need a further warp.
LENGTHS = sorted({*range(1024, 4097, 128), *range(1025, 4096, 256), 2047, 4095})
NAMED = 1537  # the first length that is too long for one warp with six packs a thread
ELEMENTS = 1 << 27
COPIES = 4


def shares(length: int, dtype: Any, probe: Any) -> list[float]:
    """Measure the share of the limit at `length`, forward and backward."""
    shape = (round(ELEMENTS / length**2), length, length)
    xs = [torch.randn(shape, dtype=dtype, device=GPU) for _ in range(COPIES)]
    scores = itertools.cycle(xs)
    pairs = itertools.cycle([(x, softmax.kernel.forward(x, cases.SCALE)) for x in xs])
    calls = (
        probe,
        lambda: softmax.kernel.forward(next(scores), cases.SCALE),
        lambda: softmax.kernel.backward(*next(pairs), cases.SCALE),
    )
    probed, *passes = timing.race(list(map(timing.Contestant, calls)), GPU, EFFORT)
    bandwidth = probe.traffic / probed.median
    whole, visible = cases.sizes(shape, dtype)
    return [
        (whole + inputs * visible) / bandwidth / taken.median
        for inputs, taken in enumerate(passes, start=1)
    ]


def print_kernels() -> None:
    probe = timing.Probe(GPU, EFFORT, torch.cuda.mem_get_info()[0])
    print(f"| dtype | Median | Lowest | At length | Length {NAMED:,} |\n|---|---|---|---|---|")
    for name, dtype in {"bf16": torch.bfloat16, "fp16": torch.half, "fp32": torch.float}.items():
        passes = list(zip(*(shares(length, dtype, probe) for length in LENGTHS), strict=True))
        cells = (
            [f"{statistics.median(found):.1%}" for found in passes],
            [f"{min(found):.1%}" for found in passes],
            [f"{LENGTHS[found.index(min(found))]:,}" for found in passes],
            [f"{found[LENGTHS.index(NAMED)]:.1%}" for found in passes],
        )
        print(f"| {name} |", " | ".join(map(" / ".join, cells)), "|")


def print_engine() -> None:
    x = torch.randn(64, 64, dtype=torch.bfloat16, device=GPU, requires_grad=True)
    results = {"`causal_softmax`": softmax.causal_softmax(x), "torch's softmax": x.softmax(-1)}
    calls = [partial(torch.autograd.grad, y, x, x.detach(), True) for y in results.values()]
    times = timing.race(list(map(timing.Contestant, calls)), GPU, timing.FULL)
    for name, taken in zip(results, times, strict=True):
        print(f"torch.autograd.grad through {name} of one 64×64: {taken.median * 1e6:.0f} µs")


if __name__ == "__main__":
    print_kernels()
    print_engine()
