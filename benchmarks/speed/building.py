"""A cold and a cached `toolpin build fused_adam` beside DeepSpeed's JIT build of its own."""

import json
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.speed.programs import TOOLPIN, output_of, table, timed
from toolpin.workspace.environment import Environment

LEAST_SPEED_UP = 8
_DEEPSPEED_NEEDS = "einops hjson msgpack ninja packaging psutil py-cpuinfo pydantic tqdm"
# The clock starts after the imports, so DeepSpeed's time is the build alone.
_DEEPSPEED_BUILD = """
import json, time
import deepspeed
from deepspeed.ops.op_builder import FusedAdamBuilder

builder, started = FusedAdamBuilder(), time.perf_counter()
builder.jit_load(verbose=False)
print(json.dumps([time.perf_counter() - started, deepspeed.__version__]))
"""


def time_toolpin(*flags: str) -> float:
    """Time the whole `toolpin build` command, including its start-up."""
    return timed([TOOLPIN, "build", *flags, "fused_adam"]).wall


def report(environment: Environment, rounds: int) -> bool:
    folder = Path("deepspeed").absolute()
    pip = [TOOLPIN, "run", "pip", "install", "--target", str(folder)]
    output_of(*pip, "--no-build-isolation", "--no-deps", "deepspeed")
    output_of(*pip, *_DEEPSPEED_NEEDS.split())
    # Without a GPU, DeepSpeed would build a CPU operator of the same name.
    variables = {**environment.variables, "DS_ACCELERATOR": "cuda", "PYTHONPATH": str(folder)}
    turns = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as variables["TORCH_EXTENSIONS_DIR"]:
            command = (environment.paths.python, "-c", _DEEPSPEED_BUILD)
            answers = [output_of(*command, env=variables).splitlines()[-1] for _ in range(2)]
        (cold, version), (cached, _) = map(json.loads, answers)
        turns.append((time_toolpin("--rebuild"), cold, time_toolpin(), cached))
    ours, theirs, ours_cached, theirs_cached = map(statistics.median, zip(*turns, strict=True))

    toolchain, cores = environment.toolchain, len(os.sched_getaffinity(0))
    print(f"nvcc {toolchain.nvcc}, g++ {toolchain.gcc}, torch {toolchain.torch}, {cores} cores\n")
    builds = {"Cold": (ours, theirs), "Cached": (ours_cached, theirs_cached)}
    rows = ((k, f"{a:.2f} s", f"{b:.2f} s", f"{b / a:.1f}×") for k, (a, b) in builds.items())
    print(table(("Build", "toolpin", f"DeepSpeed {version}", "Speed-up"), *rows))
    return bool(theirs >= LEAST_SPEED_UP * ours)
