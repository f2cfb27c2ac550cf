"""What the launcher gives a first-use build, and what it costs `torch.compile` on the CPU.

    python -m benchmarks.first_use [--rounds N]

It makes a workspace with PyPI's torch 2.11 in a temporary folder. The exit status is 1 if a target
is missed.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed.programs import TOOLPIN, output_of, table

FLAGS = ("--torch", "2.11", "--torch-from", "pypi", "--python", "3.12", "--gpu", "h100")
MOST_OF_COLD, MOST_OF_PLAIN = 0.2, 1.05
FILES = {
    "twice.cu": """#include <torch/extension.h>
__global__ void kernel(float* x) { x[blockIdx.x] *= 2; }
void twice(torch::Tensor x) { kernel<<<x.numel(), 1>>>(x.data_ptr<float>()); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
""",
    "twice.py": 'from torch.utils.cpp_extension import load\nload("twice", ["twice.cu"])\n',
    "model.py": """import torch
from torch import nn
model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8))
torch.compile(model)(torch.randn(32, 64)).softmax(1).square().sum().backward()
""",
}
_PLAIN = 'CXX=$CUDAHOSTCXX CC=${CUDAHOSTCXX%++}cc PATH=$CONDA_PREFIX/bin:$PATH exec "$@"'


def seconds(root: Path, *command: str) -> float:
    """Its CPU time, with an empty ccache and empty caches of torch."""
    with tempfile.TemporaryDirectory() as empty:
        variables = os.environ | {"CCACHE_DIR": f"{empty}/ccache", "TMPDIR": empty}
        quiet = subprocess.DEVNULL
        child = subprocess.Popen([TOOLPIN, "run", *command], env=variables, cwd=root, stderr=quiet)
        _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return used.ru_utime + used.ru_stime


def built_ahead(root: Path, copy: Path) -> tuple[float, float]:
    """A first `load()` in a copy at another path, and one with nothing built ahead."""
    cold = seconds(root, "python", "twice.py")
    with (root / "pixi.toml").open("a") as manifest:
        manifest.write('\n[tool.toolpin.first-use]\ntwice = "import twice"\n')
    output_of(TOOLPIN, "build", "twice", cwd=root)
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns(".pixi"))
    output_of(TOOLPIN, "install", cwd=copy)
    output_of(TOOLPIN, "run", "python", "-c", "import torch.utils.cpp_extension", cwd=copy)
    return seconds(copy, "python", "twice.py"), cold


def compiled(root: Path, rounds: int) -> tuple[float, float]:
    """With the launcher, and with the plain compilers. The first round writes the bytecode.

    Both run at once, since a virtual machine's speed drifts by more than the limit.
    """
    starts = [("sh", "-c", script, "sh", "python", "model.py") for script in ('exec "$@"', _PLAIN)]
    with ThreadPoolExecutor(2) as pool:
        turns = [[*pool.map(lambda one: seconds(root, *one), starts)] for _ in range(1 + rounds)]
    ours, plain = map(statistics.median, zip(*turns[1:], strict=True))
    return ours, plain


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        output_of(TOOLPIN, "init", root := Path(folder, "first"), *FLAGS)
        for name, text in FILES.items():
            (root / name).write_text(text)
        output_of(TOOLPIN, "install", cwd=root)
        results = {
            ("`torch.compile`, against plain g++", MOST_OF_PLAIN): compiled(root, rounds),
            ("First `load()`, built ahead, against cold", MOST_OF_COLD): built_ahead(
                root, Path(folder, "copy")
            ),
        }
    rows = (
        (name, f"{ours:.1f} s", f"{other:.1f} s", f"{ours / other:.2f}×", f"{most}×")
        for (name, most), (ours, other) in results.items()
    )
    print(table(("Case", "toolpin", "Baseline", "Ratio", "Limit"), *rows))
    return any(ours > most * other for (_, most), (ours, other) in results.items())


if __name__ == "__main__":
    sys.exit(main())
