"""Build frameworks' kernels ahead, then start each of their optimizers as a first job would.

    python -m benchmarks.frameworks WORKSPACE NAME... [--libraries DIR]

A job has an empty home folder and an empty ccache, and must find all its files compiled. It sees
the target's first GPU, so it needs none. It steps only on the CPU: `extensions_on_gpu.py` does the
rest.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.extensions import cpu_seconds, toolpin
from toolpin.build import target_gpu
from toolpin.build.startup._toolpin_gpu import USE
from toolpin.documents.manifest.known_packages import Extension, built_in
from toolpin.workspace import install_record
from toolpin.workspace.model import Workspace

STEP = """\
import torch
from {} import {} as Optimizer
ours = torch.nn.Parameter(torch.randn(10_000))
theirs = torch.nn.Parameter(ours.detach().clone())
ours.grad = torch.randn_like(ours)
theirs.grad = ours.grad.clone()
Optimizer([ours], lr=0.1, weight_decay=0.1).step()
torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.1).step()
torch.testing.assert_close(ours, theirs)
print("takes torch's step")
"""
SOFTMAX = "scaled_upper_triangle_masked_softmax"
JOBS = {
    "deepspeed": {
        "fused_adam": STEP.format("deepspeed.ops.adam", "FusedAdam"),
        "cpu_adam": STEP.format("deepspeed.ops.adam", "DeepSpeedCPUAdam"),
    },
    "colossalai": {
        "fused_optim": STEP.format("colossalai.nn.optimizer", "FusedAdam"),
        "cpu_adam": STEP.format("colossalai.nn.optimizer", "CPUAdam"),
        # Its layer calls this loader only for a tensor on a GPU.
        SOFTMAX: built_in()["colossalai"].cuda_first_use[SOFTMAX] + "print('loads')",
    },
    "swissarmytransformer": {
        "fused_ema_adam": STEP.format("sat.ops.fused_ema_adam", "FusedEmaAdam"),
    },
}


def built(name: str) -> str:
    before, done = cpu_seconds(), toolpin("build", name)
    if done.returncode:
        raise SystemExit(done.stderr)
    return f"{done.stderr}{name}: built in {cpu_seconds() - before:.0f} CPU seconds"


def first_job(op: str, code: str, home: Path, libraries: Path | None) -> str:
    installed = install_record.last(Workspace.at(Path.cwd()), "default")
    assert installed
    one_gpu = replace(installed.toolchain, archs=installed.toolchain.archs[:1])
    variables = target_gpu.for_build(home / "gpu", one_gpu, Extension(op), os.environ)
    variables |= {"HOME": str(home), "TORCH_EXTENSIONS_DIR": str(home / "built")}
    variables["CCACHE_DIR"] = str(home / "ccache")
    inside = ("run", "env", *map("=".join, variables.items()))
    before, done = cpu_seconds(), toolpin(*inside, "python", "-c", code)
    seconds = cpu_seconds() - before
    stats = toolpin(*inside, "ccache", "--print-stats").stdout
    counts = {name: int(count) for name, count in map(str.split, stats.splitlines())}
    found, objects = counts["remote_storage_hit"], [*home.rglob("*.o")]
    # DeepSpeed 0.8 starts cuBLAS even for its CPU Adam.
    has_stopped = re.search(f"{USE}|create cublas handle", done.stderr.strip().rpartition("\n")[2])
    if (done.returncode and not has_stopped) or found < len(objects):
        raise SystemExit(f"{done.stderr}{op}: found {found} of {len(objects)} files")
    [library] = home.rglob("*.so")
    if libraries:
        shutil.copy(library, libraries)
    listing = [f"{installed.paths.cuda_home}/bin/cuobjdump", "--list-elf", str(library)]
    archs = set(re.findall(r"sm_\w+", subprocess.run(listing, capture_output=True).stdout.decode()))
    return (
        f"{op}: finds all {len(objects)} files, in {seconds:.0f} CPU seconds; "
        f"other compiles: {counts['cache_miss']}; "
        f"device code: {' '.join(sorted(archs)) or 'none'}; "
        + ("stops where it uses the GPU" if done.returncode else done.stdout.splitlines()[-1])
    )


def main() -> None:
    os.environ.setdefault("TOOLPIN_WHEEL_INDEX", "")  # No public source is asked.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("names", nargs="+", choices=JOBS, metavar="NAME")
    parser.add_argument("--libraries", type=os.path.abspath, help="copy the jobs' libraries here")
    options = parser.parse_args()
    os.chdir(options.workspace)
    for name in options.names:
        print(built(name), flush=True)
        for op, code in JOBS[name].items():
            with tempfile.TemporaryDirectory() as home:
                print(first_job(op, code, Path(home), options.libraries), flush=True)


if __name__ == "__main__":
    main()
