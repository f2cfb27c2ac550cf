"""The values that the rules judge: a toolchain, and the machine it is meant for."""

from dataclasses import dataclass
from typing import Any

from toolpin.toolchain.arch import Arch
from toolpin.toolchain.versions import major

TITLES = {"torch": "torch", "nvcc": "nvcc", "gcc": "g++", "sysroot": "sysroot", "python": "Python"}
"""The parts that are chosen, and what each is called in a message."""


@dataclass(frozen=True)
class Toolchain:
    """Versions of the parts that must agree. `None` is a part that is absent or not known."""

    torch: str | None = None
    torch_cuda: str | None = None
    nvcc: str | None = None
    gcc: str | None = None
    python: str | None = None
    archs: tuple[Arch, ...] = ()
    sysroot: str | None = None
    """The glibc whose headers and libraries the compiler uses."""
    torch_archs: tuple[Arch, ...] = ()
    """What the torch build itself has code for; empty when not known."""
    torch_from: str = "conda"
    """The name of torch's source."""

    @property
    def cuda_floor(self) -> str | None:
        """The `__cuda` to solve for: minor-version compatibility allows any driver of the major."""
        return f"{major(self.torch_cuda)}.0" if self.torch_cuda else None

    def shown(self, part: str) -> str | None:
        """A part's version; torch's says which build it is."""
        version: str | None = getattr(self, part)
        if part == "torch" and version:
            return f"{version} (CUDA {self.torch_cuda})" if self.torch_cuda else f"{version} (CPU)"
        return version

    def to_json(self) -> dict[str, Any]:
        return {
            "torch": self.torch,
            "torch_cuda": self.torch_cuda,
            "nvcc": self.nvcc,
            "gcc": self.gcc,
            "python": self.python,
            "archs": [str(arch) for arch in self.archs],
            "sysroot": self.sysroot,
        }


@dataclass(frozen=True)
class Target:
    """The machine that will run the code. `None` is a fact that is not known."""

    platform: str = "linux-64"
    glibc: str | None = None
    driver: str | None = None
    archs: tuple[Arch, ...] = ()
