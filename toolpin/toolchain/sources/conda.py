"""conda-forge's torch, which uses conda-forge's CUDA libraries."""

import re
from collections.abc import Iterator

from rattler import RepoDataRecord

from toolpin.toolchain import facts, rules
from toolpin.toolchain.model import CONDA_TORCH, Toolchain, TorchBuild
from toolpin.toolchain.packages import PackageSet, Pin
from toolpin.toolchain.pypi import pypi_names
from toolpin.toolchain.versions import cuda_of_tag

CUDA_HEADERS = ("cuda-cudart-dev", "libcublas-dev", "libcusparse-dev", "libcusolver-dev")
"""What `ATen/cuda/CUDAContext.h` includes: no toolchain is locked without these."""
CUDA_EXTRAS = (
    *("libcurand-dev", "libcufft-dev", "cuda-nvrtc-dev", "cuda-nvtx-dev"),
    *("cuda-profiler-api", "cuda-cuobjdump"),
)
"""What rarer torch headers and torch's CMake package use."""
TOOL_EXTRAS = ("cmake", "make")
SECOND_COPY = "second-copy"
"""The cause of a finding about a PyPI package that repeats a conda package."""


class CondaSource:
    name = CONDA_TORCH

    def torch_pins(self, toolchain: Toolchain) -> list[Pin]:
        kind = f"cuda{toolchain.torch_cuda.replace('.', '')}" if toolchain.torch_cuda else "cpu"
        return [Pin("pytorch", f"=={toolchain.torch}", f"{kind}*")]

    def pypi_pins(self, toolchain: Toolchain, platform: str) -> dict[str, str]:
        return {}

    def build_tools(self, toolchain: Toolchain) -> tuple[list[Pin], list[Pin]]:
        known = facts.torch(toolchain.torch or "")
        setuptools = Pin("setuptools", known.setuptools if known else "*")
        return [setuptools], [*map(Pin, ("pip", "wheel", *TOOL_EXTRAS))]

    def cuda_pins(self, toolchain: Toolchain) -> list[Pin]:
        return [*map(Pin, CUDA_HEADERS)]

    def cuda_extras(self, toolchain: Toolchain) -> list[Pin]:
        return [*map(Pin, CUDA_EXTRAS)]

    def read(self, packages: PackageSet) -> TorchBuild | None:
        if not (record := packages.conda.get("pytorch")):
            return None
        cuda = cuda_of_build(str(record.build))
        return TorchBuild(str(record.version), cuda, facts.torch_build_archs(cuda))

    def identity(self, packages: PackageSet) -> dict[str, str]:
        names = packages.conda.keys() & {"pytorch", "libtorch"}
        return {name: record_identity(packages.conda[name]) for name in names}

    def check(self, packages: PackageSet) -> Iterator[rules.Finding]:
        torch = self.read(packages)
        has_cuda = torch and torch.cuda
        # A toolkit outside the lock has headers of its own.
        for name in CUDA_HEADERS if has_cuda and "cuda-nvcc" in packages.conda else ():
            if name not in packages.conda:
                yield rules.missing(f"`{name}`")
        for name in packages.pypi:
            if name == "torch" or (has_cuda and pypi_names.is_cuda_runtime(name)):
                what = "torch" if name == "torch" else "CUDA runtime"
                evidence = f"`{name}` from PyPI would be a second {what}"
                yield rules.Finding(SECOND_COPY, "error", evidence, "")


def record_identity(record: RepoDataRecord) -> str:
    return f"{record.file_name} {(record.sha256 or b'').hex()}"


def cuda_of_build(build: str) -> str | None:
    found = re.match(r"cuda(\d{2,3})", build)
    return cuda_of_tag(found[1]) if found else None
