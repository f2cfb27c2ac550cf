"""What toolpin needs from a place that torch comes from."""

from collections.abc import Iterator
from typing import Protocol

from toolpin.toolchain.model import Toolchain, TorchBuild
from toolpin.toolchain.packages import PackageSet, Pin
from toolpin.toolchain.rules import Finding


class TorchSource(Protocol):
    name: str

    def torch_pins(self, toolchain: Toolchain) -> list[Pin]:
        """The conda dependencies that give the toolchain's torch."""

    def pypi_pins(self, toolchain: Toolchain, platform: str) -> dict[str, str]:
        """The PyPI dependencies that belong to a toolchain, as specifiers by name."""

    def build_tools(self, toolchain: Toolchain) -> tuple[list[Pin], list[Pin]]:
        """The build tools from conda: those that are needed, and the useful ones."""

    def cuda_pins(self, toolchain: Toolchain) -> list[Pin]:
        """The dependencies that give the CUDA headers that torch's headers include."""

    def cuda_extras(self, toolchain: Toolchain) -> list[Pin]:
        """CUDA packages that some builds use. They are locked where the channel has them."""

    def read(self, packages: PackageSet) -> TorchBuild | None:
        """The torch in `packages`, if it is from this source."""

    def identity(self, packages: PackageSet) -> dict[str, str]:
        """The file and hash of each package of torch's that shapes a binary, by name."""

    def check(self, packages: PackageSet) -> Iterator[Finding]:
        """What `packages` lack, or have twice, for a torch from this source."""
