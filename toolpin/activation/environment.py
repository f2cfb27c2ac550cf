"""An installed, activated environment: what the commands that run things are handed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from toolpin.activation.install_record import Installation
from toolpin.toolchain.model import Toolchain


@dataclass(frozen=True)
class Environment:
    root: Path
    """The workspace's folder."""
    name: str
    prefix: Path
    state: Path
    """A folder for toolpin's own files about this environment. Its path holds no spaces."""
    toolchain: Toolchain
    key: str
    """Changes with any package of the toolchain and with the architectures; not with the path."""
    variables: Mapping[str, str]
    """The whole process environment for a command that runs inside."""
    installation: Installation | None = None

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        major, minor = (self.toolchain.python or "").split(".")[:2]
        return self.prefix / "lib" / f"python{major}.{minor}" / "site-packages"
