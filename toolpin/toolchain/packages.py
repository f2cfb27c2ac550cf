"""How a toolchain is spelt in conda-forge's packages: as pins, and read back from records."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolpin.toolchain import facts
from toolpin.toolchain.arch import Arch, arch_list
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.versions import cuda_of_tag, major, minor

if TYPE_CHECKING:
    from rattler import RepoDataRecord

CUDA_HEADERS = ("cuda-cudart-dev", "libcublas-dev", "libcusparse-dev", "libcusolver-dev")
"""What `ATen/cuda/CUDAContext.h` includes: no toolchain is locked without these."""
CUDA_EXTRAS = (
    "libcurand-dev",
    "libcufft-dev",
    "cuda-nvrtc-dev",
    "cuda-nvtx-dev",
    "cuda-profiler-api",
    "cuda-cuobjdump",
)
"""What rarer torch headers and torch's CMake package use: locked where the channel has them."""
TOOL_EXTRAS = ("pip", "wheel", "cmake", "make")

_SHAPES_A_BINARY = re.compile(
    r"pytorch|libtorch|python|pybind11.*|(gcc|gxx|binutils)_impl.*|sysroot.*|cuda-.*|lib.*-dev.*"
)


@dataclass(frozen=True)
class Pin:
    name: str
    version: str = "*"
    build: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, (self.name, self.version, self.build)))


def triplet(platform: str) -> str:
    return f"{'aarch64' if platform.endswith('aarch64') else 'x86_64'}-conda-linux-gnu"


def cuda_target(platform: str) -> str:
    """Where in a prefix the CUDA headers and libraries are."""
    return f"targets/{'sbsa' if platform.endswith('aarch64') else 'x86_64'}-linux"


def pins(toolchain: Toolchain, platform: str) -> list[Pin]:
    """The packages that give the parts that `toolchain` has so far, in the order of choice."""
    found = []
    if torch := toolchain.torch:
        flavour = f"cuda{toolchain.torch_cuda.replace('.', '')}" if toolchain.torch_cuda else "cpu"
        found.append(Pin("pytorch", f"=={torch}", f"{flavour}*"))
    if toolchain.nvcc:
        found.append(Pin("cuda-version", f"{minor(toolchain.nvcc)}.*"))
        found.append(Pin("cuda-nvcc", f"=={toolchain.nvcc}"))
        found += map(Pin, CUDA_HEADERS)
    if toolchain.gcc:
        # The first has the activation script; the second, the bare names `g++` and `cc`.
        found += (Pin(name, f"=={toolchain.gcc}") for name in (f"gxx_{platform}", "gxx"))
    if toolchain.python:
        known = facts.torch(torch or "")
        found.append(Pin("python", f"{toolchain.python}.*"))
        found += [Pin("setuptools", known.setuptools if known else "*"), Pin("ninja")]
    if toolchain.sysroot:
        found.append(Pin(f"sysroot_{platform}", f"{minor(toolchain.sysroot)}.*"))
    return found


_WHOLE = Toolchain("0", "0.0", "0", "0", "0", sysroot="0")


def extras(toolchain: Toolchain) -> list[Pin]:
    """What a toolchain is better with, and can do without."""
    return [*map(Pin, (*(CUDA_EXTRAS if toolchain.nvcc else ()), *TOOL_EXTRAS))]


def pinned_names(platform: str) -> set[str]:
    """Every package that the resolver may pin."""
    return {pin.name for pin in pins(_WHOLE, platform)} | {*CUDA_EXTRAS, *TOOL_EXTRAS}


def versioned_names(platform: str) -> set[str]:
    """Those of them whose version is the resolver's to choose."""
    return {pin.name for pin in pins(_WHOLE, platform) if pin.version != "*"} | {"setuptools"}


def cuda_floor(toolchain: Toolchain) -> str | None:
    """The `__cuda` to solve for: any driver of the major, as minor-version compatibility allows."""
    return f"{major(toolchain.torch_cuda)}.0" if toolchain.torch_cuda else None


def torch_cuda(record: "RepoDataRecord") -> str | None:
    found = re.match(r"cuda(\d{2,3})", str(record.build))
    return cuda_of_tag(found[1]) if found else None


def by_name(records: Iterable["RepoDataRecord"]) -> dict[str, "RepoDataRecord"]:
    return {record.name.normalized: record for record in records}


def read_toolchain(
    records: Mapping[str, "RepoDataRecord"], platform: str, archs: tuple[Arch, ...]
) -> Toolchain:
    """The toolchain that a solved or locked set of packages holds."""

    def version(*names: str) -> str | None:
        return next((str(records[name].version) for name in names if name in records), None)

    cuda = torch_cuda(records["pytorch"]) if "pytorch" in records else None
    return Toolchain(
        torch=version("pytorch"),
        torch_cuda=cuda,
        nvcc=version("cuda-nvcc", "cuda-nvcc-impl"),
        gcc=version(f"gxx_impl_{platform}", f"gxx_{platform}"),
        python=version("python"),
        archs=archs,
        sysroot=version(f"sysroot_{platform}"),
        torch_archs=facts.torch_build_archs(cuda),
    )


def toolchain_key(records: Mapping[str, "RepoDataRecord"], archs: tuple[Arch, ...]) -> str:
    """A digest of everything that shapes a binary built with these packages."""
    parts = [
        f"{record.file_name} {(record.sha256 or b'').hex()}"
        for name, record in sorted(records.items())
        if _SHAPES_A_BINARY.fullmatch(name)
    ]
    return hashlib.sha256("\n".join([*parts, arch_list(archs)]).encode()).hexdigest()[:16]


def has_separate_cccl(toolchain: Toolchain) -> bool:
    """From CUDA 13, Thrust and CUB are in `include/cccl`, where only nvcc looks by itself."""
    return major(toolchain.nvcc or "0") >= 13
