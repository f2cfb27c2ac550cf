"""Time the phases of a FusedAdam step with new gradients, in microseconds. It needs a GPU.

toolpin run python benchmarks/adam_profile.py
"""

import gc
import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any

torch: Any = import_module("torch")
cases: Any = import_module("toolpin_kernels._adam.benchmark")
fused: Any = import_module("toolpin_kernels.fused_adam")

CASES = ("gpt2-124m", "lora", "tiny")
SAMPLES = 51

Call = Callable[[], object]


def phases(case: str) -> dict[str, float]:
    shapes = {torch.device("cuda"): cases.SHAPES[case]}
    work = cases.workload(shapes, torch.bfloat16, partial(fused.FusedAdam, capturable=True), {})
    step, reallocate = work.kernel, work.variants["grads new"]
    optimizer = step.__self__
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    groups = [group["params"] for group in optimizer.param_groups]
    # Keep these alive: the graph still reads them after the gradients are reallocated.
    graph.gradients = [param.grad for params in groups for param in params]
    watch = optimizer._plan._watch
    survey = partial(watch.fingerprint, groups, optimizer.state)
    gradients = partial(watch._read, watch._address, groups, True)

    def time(call: Call, after: Call = lambda: None, wait: bool = False) -> float:
        samples = []
        for _ in range(SAMPLES):
            step()
            reallocate()
            torch.cuda.synchronize()
            after()
            start = perf_counter()
            call()
            if wait:
                torch.cuda.synchronize()
            samples.append(perf_counter() - start)
        return 1e6 * statistics.median(samples)

    return {
        "The whole step, with the wait for the GPU": time(step, wait=True),
        "The host's part, until `step()` returns": time(step),
        "The survey of parameters and state": time(survey),
        "The same, repeated at once": time(survey, after=survey),
        "The survey of gradients": time(gradients, after=survey),
        "A captured step, with the wait": time(graph.replay, wait=True),
    }


if __name__ == "__main__":
    gc.disable()
    columns = [phases(case) for case in CASES]
    print("| Phase |", " | ".join(f"`{case}`" for case in CASES), "|")
    print("|---" * (1 + len(CASES)) + "|")
    for phase in columns[0]:
        print(f"| {phase} |", " | ".join(f"{column[phase]:,.0f}" for column in columns), "|")
