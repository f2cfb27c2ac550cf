"""Wall-clock time per call, for several calls under the same conditions."""

from __future__ import annotations

import gc
import math
import statistics
from dataclasses import dataclass
from time import perf_counter
from typing import Sequence

import torch

from .case import Call


@dataclass(frozen=True)
class Effort:
    """How long to measure one case."""

    rounds: int
    """Samples per contestant, at the least."""
    seconds: float
    """Further rounds run until this much time has passed."""
    sample_seconds: float
    """Short calls repeat until a sample lasts this long."""
    probe_bytes: int
    """The size of each buffer that measures the CPU's bandwidth; a GPU's are four times it."""


FULL = Effort(rounds=7, seconds=1.0, sample_seconds=0.03, probe_bytes=512 << 20)
QUICK = Effort(rounds=3, seconds=0.0, sample_seconds=0.005, probe_bytes=128 << 20)


@dataclass(frozen=True)
class Contestant:
    call: Call
    before: Call | None = None
    """Runs, untimed, before each call."""


@dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    low: float
    """The 20th percentile."""
    high: float
    """The 80th percentile."""
    samples: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> Timing:
        fifths = statistics.quantiles(samples, n=5, method="inclusive")
        return cls(statistics.median(samples), fifths[0], fifths[-1], len(samples))


class Probe:
    """Moves bytes as fast as torch can: by a copy on a GPU, by an in-place add on the CPU."""

    def __init__(self, device: torch.device, effort: Effort, free: int) -> None:
        self.on_gpu = device.type == "cuda"
        size = min(effort.probe_bytes * (4 if self.on_gpu else 1), free // 8)
        self.source = torch.empty(size // 4, device=device)
        # Random bits, since some memory moves constants faster; tiled, since they come slowly.
        tile = torch.rand(1 << 20, device=device)
        for part in self.source.split(tile.numel()):  # type: ignore[no-untyped-call]
            part.copy_(tile[: part.numel()])
        self.target = self.source.clone()
        self.traffic = self.source.numel() * 4 * (2 if self.on_gpu else 3)

    def __call__(self) -> None:
        if self.on_gpu:
            self.target.copy_(self.source)
        else:
            self.target.add_(self.source)


def race(contestants: Sequence[Contestant], device: torch.device, effort: Effort) -> list[Timing]:
    """Time each contestant, after a warm-up.

    They take turns, in an order that rotates, so that other load or a change of clock
    speed affects all equally.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        repeats = [_warm_up(contestant, device, effort) for contestant in contestants]
        samples: list[list[float]] = [[] for _ in contestants]
        deadline = perf_counter() + effort.seconds
        rounds = 0
        while rounds < effort.rounds or perf_counter() < deadline:
            for turn in range(len(contestants)):
                index = (rounds + turn) % len(contestants)
                samples[index].append(_sample(contestants[index], repeats[index], device))
            rounds += 1
    finally:
        if collecting:
            gc.enable()
    return [Timing.of(times) for times in samples]


def _warm_up(contestant: Contestant, device: torch.device, effort: Effort) -> int:
    """Return the number of calls for one sample."""
    # The first call can wake a thread or grow a pool, and take many times as long as the rest.
    _sample(contestant, 1, device)
    start = perf_counter()
    _sample(contestant, 1, device)
    repeats = math.ceil(effort.sample_seconds / (perf_counter() - start))
    # A GPU idles while the host prepares the first call of a sample; more calls hide that.
    queued = device.type == "cuda" and contestant.before is None
    return max(repeats, 8 if queued else 1)


def _sample(contestant: Contestant, repeats: int, device: torch.device) -> float:
    if contestant.before is None:
        return _clock(contestant.call, repeats, device) / repeats
    total = 0.0
    for _ in range(repeats):
        contestant.before()
        total += _clock(contestant.call, 1, device)
    return total / repeats


def _clock(call: Call, repeats: int, device: torch.device) -> float:
    wait_for(device)
    start = perf_counter()
    for _ in range(repeats):
        call()
    wait_for(device)
    return perf_counter() - start


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
