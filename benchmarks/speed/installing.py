"""`toolpin install` beside `pixi install` of the same lock, each with a cache of its own.

And what the first `toolpin exec` downloads.
"""

import os
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.speed.programs import TOOLPIN, output_of, table, timed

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
            found.append(timed([program, "install", "--locked"], variables, folder).wall)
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


def _received() -> int:
    return sum(int(one.read_text()) for one in Path("/sys/class/net").glob("*/statistics/rx_bytes"))


def report_exec(python: Path) -> bool:
    """The download is all that the machine receives meanwhile, so keep it quiet."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"TOOLPIN_CACHE_DIR": f"{folder}/own", "PIXI_CACHE_DIR": f"{folder}/pixi"}
        before = _received()
        command = [TOOLPIN, "exec", "--python", str(python), "--gpu", "h100", "/bin/true"]
        output_of(*command, env=os.environ | caches)
        print(f"The first `exec` downloads {(_received() - before) / 1e6:.0f} MB\n")
    return True
