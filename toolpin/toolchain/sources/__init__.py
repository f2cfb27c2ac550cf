"""The places that torch can come from."""

from toolpin.toolchain.model import CONDA_TORCH
from toolpin.toolchain.sources.attached import AttachedSource
from toolpin.toolchain.sources.conda import CondaSource
from toolpin.toolchain.sources.model import TorchSource
from toolpin.toolchain.sources.pypi import PypiSource

SOURCES: dict[str, TorchSource] = {
    source.name: source for source in (CondaSource(), PypiSource(), AttachedSource())
}
DEFAULT = SOURCES[CONDA_TORCH]
