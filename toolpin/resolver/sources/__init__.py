"""The places that torch can come from."""

from toolpin.resolver.sources.conda import CondaSource
from toolpin.resolver.sources.model import TorchSource

SOURCES: dict[str, TorchSource] = {source.name: source for source in (CondaSource(),)}
DEFAULT = SOURCES["conda"]
