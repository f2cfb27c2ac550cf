"""Time and memory of `toolpin explain` on large logs of several difficult kinds."""

import random
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.programs import TOOLPIN, Timing, table, timed

SIZE = 100 * 10**6
SAMPLES = Path(__file__).parents[2] / "tests" / "data" / "logs"
CAUSE = b"\nx.cpp:1:10: fatal error: Python.h: No such file or directory\n"


def _samples(folder: str = "*") -> bytes:
    return b"".join(path.read_bytes() for path in sorted(SAMPLES.glob(f"{folder}/*.log")))


def _training() -> bytes:
    numbers = random.Random(0)
    line = "[rank{}]: 2026-01-05 10:11:12,345 \x1b[32mINFO\x1b[0m step {} loss={:.4f} lr=3e-4\n"
    return "".join(line.format(n % 8, n, numbers.random()) for n in range(10_000)).encode()


KINDS: dict[str, Callable[[], bytes]] = {
    "training output": _training,
    "every sample log, repeated": _samples,
    "the same, on one line": lambda: _samples().replace(b"\n", b" "),
    "near misses": lambda: b"undefined symbol: foo Killed x cannot find -lz /torch/include/\n",
    "one word, repeated": lambda: b"Killed",
    "empty lines": lambda: b"\n",
    "colour codes": lambda: b"\x1b[0m",
    "progress bars": lambda: "\r 42%|████▌ │ 21/50 [00:07<00:09]".encode(),
    "random bytes": lambda: random.Random(0).randbytes(2**20),
}


def measure(unit: bytes, size: int) -> Timing:
    """For a log of `unit` repeated, with a cause at its end."""
    block = unit * (2**20 // len(unit) + 1)
    with tempfile.NamedTemporaryFile() as log:
        while log.tell() < size:
            log.write(block)
        log.write(CAUSE)
        log.flush()
        return timed([TOOLPIN, "explain", "--json", log.name], saying="python-headers-missing")


def report() -> bool:
    rows = [("Log", "Seconds", "Peak MB", "Time against half the size")]
    for kind, make in KINDS.items():
        (seconds, _, peak), half = measure(make(), SIZE), measure(make(), SIZE // 2)
        rows.append((kind, f"{seconds:.1f}", f"{peak:.0f}", f"{seconds / half.wall:.1f}×"))
    print(table(*rows))
    return True
