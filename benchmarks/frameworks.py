"""Build a framework's own kernels, with no GPU, in a workspace made by `toolpin init --with`.

    toolpin run python benchmarks/frameworks.py deepspeed

Where a framework's loader requires a GPU, its unchanged sources go through torch's loader.
"""

import importlib
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

torch: Any = importlib.import_module("torch")


def named(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def steps_like_torch(optimizer: str) -> None:
    ours = torch.nn.Parameter(torch.randn(10_000))
    theirs = torch.nn.Parameter(ours.detach().clone())
    ours.grad = torch.randn_like(ours)
    theirs.grad = ours.grad.clone()
    named(optimizer)([ours], lr=0.1, weight_decay=0.1).step()
    torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.1).step()
    torch.testing.assert_close(ours, theirs)
    print(f"ok: {optimizer} takes torch's step", flush=True)


def has_device_code(name: str, module: Any) -> None:
    listing = subprocess.check_output(["cuobjdump", "--list-elf", module.__file__], text=True)
    archs = sorted(set(re.findall(r"sm_\w+", listing)))
    if not archs:
        raise SystemExit(f"{name} has no device code")
    print(f"ok: {name} imports, with code for {', '.join(archs)}", flush=True)


def compiles(name: str, sources: list[str], includes: list[str], flags: list[str]) -> None:
    load = named("torch.utils.cpp_extension.load")
    has_device_code(name, load(name, sources, [], flags, extra_include_paths=includes))


def deepspeed() -> None:
    steps_like_torch("deepspeed.ops.adam.DeepSpeedCPUAdam")
    builder = named("deepspeed.ops.op_builder.FusedAdamBuilder")
    has_device_code("fused_adam", builder().load(verbose=False))


def colossalai() -> None:
    steps_like_torch("colossalai.nn.optimizer.CPUAdam")
    # ColossalAI's flags, without the architectures, which it would read from the driver.
    flags = ["-DCOLOSSAL_WITH_CUDA", "--use_fast_math", "--expt-extended-lambda"]
    flags += [f"-U__CUDA_NO_HALF_{what}__" for what in ("OPERATORS", "CONVERSIONS")]
    for kind in ("ScaledUpperTriangleMaskedSoftmax", "FusedOptimizer"):
        extension = named(f"colossalai.kernel.extensions.{kind}CudaExtension")()
        compiles(extension.name, extension.sources_files(), extension.include_dirs(), flags)


def colossalai_0_2() -> None:
    """Builds two of its extensions ahead of time, as its `setup.py` does with `CUDA_EXT=1`."""
    kinds = ("CPUAdamBuilder", "FusedOptimBuilder")
    builders = [named(f"colossalai.kernel.op_builder.{kind}")() for kind in kinds]
    site = Path(named("colossalai.__file__")).parents[1]
    named("setuptools.setup")(
        py_modules=[],
        ext_modules=[builder.builder() for builder in builders],
        cmdclass={"build_ext": named("torch.utils.cpp_extension.BuildExtension")},
        script_args=["--quiet", "build_ext", "--build-lib", str(site)],
    )
    importlib.invalidate_caches()
    steps_like_torch("colossalai.nn.optimizer.CPUAdam")
    has_device_code("fused_optim", builders[1].load(verbose=False))


def sat() -> None:
    folder = Path(named("sat.ops.__file__")).parent / "csrc"
    builder = named("sat.ops.ops_builder.fused_ema_adam.FusedEmaAdamBuilder")()
    sources = [str(folder.parent / source) for source in builder.sources()]
    includes = [str(folder.parent / path) for path in builder.include_paths()]
    compiles("fused_ema_adam", sources, includes, builder.version_dependent_macros())


if __name__ == "__main__":
    checks = {check.__name__: check for check in (deepspeed, colossalai, colossalai_0_2, sat)}
    if len(sys.argv) < 2 or not set(sys.argv[1:]) <= set(checks):
        raise SystemExit(f"name one or more of: {', '.join(checks)}")
    for framework in sys.argv[1:]:
        checks[framework]()
