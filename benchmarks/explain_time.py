"""Time and memory of `toolpin explain` on large logs of several difficult kinds.

python benchmarks/explain_time.py [--megabytes 100]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "tests" / "data" / "logs"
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


def measure(unit: bytes, size: int) -> tuple[float, float]:
    """Return seconds and peak megabytes for a log of `unit` repeated, with a cause at its end."""
    block = unit * (2**20 // len(unit) + 1)
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryFile() as answer:
        while log.tell() < size:
            log.write(block)
        log.write(CAUSE)
        log.flush()
        start = time.perf_counter()
        command = [sys.executable, "-m", "toolpin", "explain", "--json", log.name]
        _, _, usage = os.wait4(subprocess.Popen(command, stdout=answer).pid, 0)
        seconds = time.perf_counter() - start
        answer.seek(0)
        if b"python-headers-missing" not in answer.read():
            sys.exit("the cause at the end was missed")
    return seconds, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    size = parser.parse_args().megabytes * 10**6
    print("| Log | Seconds | Peak MB | Time against half the size |\n|---|---|---|---|")
    for kind, make in KINDS.items():
        (seconds, peak), (half, _) = measure(make(), size), measure(make(), size // 2)
        print(f"| {kind} | {seconds:.1f} | {peak:.0f} | {seconds / half:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
