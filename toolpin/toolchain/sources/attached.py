"""The torch of an environment that the user already has. The lock contains only compilers."""

from collections.abc import Iterator

from toolpin.toolchain import rules
from toolpin.toolchain.model import ATTACHED_TORCH, Toolchain, TorchBuild
from toolpin.toolchain.packages import PackageSet, Pin
from toolpin.toolchain.sources.conda import CUDA_HEADERS, SECOND_COPY
from toolpin.toolchain.sources.pypi import PypiSource


class AttachedSource(PypiSource):
    """Its Python is locked too, for `Python.h`, and never runs."""

    name = ATTACHED_TORCH

    def pypi_pins(self, toolchain: Toolchain, platform: str) -> dict[str, str]:
        return {}

    def cuda_pins(self, toolchain: Toolchain) -> list[Pin]:
        if toolchain.attached and toolchain.attached.has_cuda_headers:
            return super().cuda_pins(toolchain)
        return [*map(Pin, (*CUDA_HEADERS, "libcurand-dev"))]

    def read(self, packages: PackageSet) -> TorchBuild | None:
        return None

    def check(self, packages: PackageSet) -> Iterator[rules.Finding]:
        yield from super().check(packages)
        for name in list(packages.pypi)[:1]:
            evidence = f"the attached Python would not import `{name}` from this workspace"
            yield rules.Finding(SECOND_COPY, "error", evidence, "")
