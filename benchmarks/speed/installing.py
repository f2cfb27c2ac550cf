"""`toolpin install` beside `pixi install` of the same lock, each with a cache of its own."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.speed.programs import TOOLPIN, output_of, table

_CASES = ("Empty cache", "Full cache, no environment", "Nothing to do")


def seconds(program: str, pixi: str) -> list[float]:
    """One for each case. All is deleted at the end, since it takes some 11 GB."""
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder, found = Path(name).absolute(), []
        for file in Path().glob("*.*"):
            if file.is_file():
                shutil.copy(file, folder)
        variables = {"PIXI_CACHE_DIR": str(folder / "cache"), "TOOLPIN_PIXI": pixi}
        variables = {**os.environ, **variables, "CONDA_OVERRIDE_CUDA": "99"}
        for case in _CASES:
            if case == _CASES[1]:
                shutil.rmtree(folder / ".pixi")
            os.sync()
            started = time.perf_counter()
            output_of(program, "install", "--locked", env=variables, cwd=folder)
            found.append(time.perf_counter() - started)
    return found


def report(pixi: str, rounds: int) -> bool:
    turns = [(seconds(TOOLPIN, pixi), seconds(pixi, pixi)) for _ in range(rounds)]
    ours, theirs = (
        [*map(statistics.median, zip(*side, strict=True))] for side in zip(*turns, strict=True)
    )
    rows = (
        (case, f"{a:.2f} s", f"{b:.2f} s", f"{a / b:.2f}×")
        for case, a, b in zip(_CASES, ours, theirs, strict=True)
    )
    print(table(("Install", "toolpin", "pixi", "Against pixi"), *rows))
    return bool(ours[0] <= theirs[0])
