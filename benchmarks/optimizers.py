"""Time the optimizers of two builds of `toolpin_kernels` in turns, in one process.

    python benchmarks/optimizers.py OLD NEW

Each argument is a folder with an unpacked wheel. Run it with a torch that sees a GPU. It prints
new time over old time for each case, with kept gradients and with new ones.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

torch: Any = importlib.import_module("torch")
OFFLOADED = 26


def load(name: str, folder: str) -> None:
    spec = importlib.util.spec_from_file_location(name, f"{folder}/toolpin_kernels/__init__.py")
    assert spec
    assert spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def cases() -> Iterator[tuple[str, str, str, dict[str, float]]]:
    """The class, the shapes, the device and further arguments."""
    for shapes in ("gpt2-124m", "lora", "tiny"):
        yield "fused_adam.FusedAdam", shapes, "cuda", {}
        yield "fused_adam.FusedAdam", shapes, "cuda", {"max_grad_norm": 1.0}
        yield "fused_ema_adam.FusedEmaAdam", shapes, "cuda", {}
        yield "cpu_adam.CPUAdam", shapes, "cpu", {}
    yield "cpu_adam.CPUAdam", "gpt2-350m", "cpu", {}
    yield "hybrid_adam.HybridAdam", "gpt2-1.5b", "both", {}


def compare(path: str, name: str, device: str, options: dict[str, float], dtype: Any) -> str:
    known = importlib.import_module("new._adam.benchmark")
    timing = importlib.import_module("new.bench.timing")
    shapes = known.gpt2(24, 1024) if name == "gpt2-350m" else known.SHAPES[name]
    on_gpu = {"cuda": len(shapes), "cpu": 0, "both": len(shapes) - OFFLOADED}[device]
    gpu = torch.device("cuda")
    places = {gpu: shapes[:on_gpu], torch.device("cpu"): shapes[on_gpu:]}
    module, _, kind = path.partition(".")
    make_old, make_new = (
        partial(getattr(importlib.import_module(f"{build}.{module}"), kind), **options)
        for build in ("old", "new")
    )
    work = known.workload(places, dtype, make_old, {})
    old = work.kernel.__self__
    new = make_new(old.param_groups[0]["params"], **known.SETTINGS)
    # One state for both, since its place in memory changes the time by several percent.
    new.state = old.state
    effort = timing.Effort(rounds=7, seconds=0.6, sample_seconds=0.005, probe_bytes=0)
    ratios = []
    for variant, before in work.variants.items():
        both = [timing.Contestant(optimizer.step, before) for optimizer in (old, new)]
        first, second = timing.race(both, gpu, effort)
        ratios.append(f"{variant} {second.median / first.median:.3f}")
    return "; ".join(ratios)


def main() -> None:
    for name, folder in zip(("old", "new"), sys.argv[1:], strict=True):
        load(name, folder)
    for path, shapes, device, options in cases():
        for dtype in (torch.float32, torch.bfloat16):
            ratios = compare(path, shapes, device, options, dtype)
            print(f"{path} {shapes} {options} {dtype}: {ratios}", flush=True)


if __name__ == "__main__":
    main()
