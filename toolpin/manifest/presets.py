"""Frameworks that `init --with` knows; the data is `presets.toml`."""

import functools
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolpin import toml
from toolpin.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class Preset:
    name: str
    pypi: list[str]
    torch: str
    cuda_env: dict[str, str]

    @property
    def package(self) -> str:
        """The framework's own name on PyPI."""
        return canonicalize_name(Requirement(self.pypi[0]).name)


@functools.cache
def known() -> dict[str, Preset]:
    data = toml.bundled("manifest/presets.toml")
    return {name: Preset(name, r["pypi"], r["torch"], r["cuda-env"]) for name, r in data.items()}


def find(name: str) -> Preset:
    """By its own name or its package's, in any case."""
    for preset in known().values():
        if name.strip().lower() in (preset.name, preset.package):
            return preset
    raise UsageError(
        f"`{name}` is not a framework that toolpin has a preset for",
        hint=did_you_mean(name, list(known()))
        or f"the presets are {', '.join(known())}; add any other with `toolpin add --pypi`",
    )
