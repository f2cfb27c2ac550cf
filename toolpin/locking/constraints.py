"""Asking the channels on a manifest's behalf, with its own dependencies taken into account."""

import re
from typing import Any

from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest, match_spec
from toolpin.manifest.specs import as_conda
from toolpin.network.repodata import Channels, Records
from toolpin.resolver.search import Resolver
from toolpin.toolchain import packages
from toolpin.toolchain.request import PORTABLE_GLIBC


def resolver_for(manifest: Manifest, environment: str, platform: str) -> Resolver:
    """A resolver that keeps the user's own conda dependencies installable."""
    toolchains = {
        tool_table.feature_name(owner) for owner in (environment, *tool_table.owners(manifest))
    }
    features = (
        one for mate in manifest.solve_group(environment) for one in manifest.features(mate)
    )
    own = packages.versioned_names(platform)
    others = [
        spec
        for feature in dict.fromkeys(features)
        for name, value in manifest.dependencies(feature, platform).items()
        if not (feature in toolchains and (name in own or _is_ours(name, value, platform)))
        and (spec := match_spec(name, value))
    ]
    owner = tool_table.owner_of(manifest, environment) or environment
    others += (f"pytorch {preset.torch}" for preset in tool_table.frameworks(manifest, owner))
    if python := manifest.project.get("requires-python"):
        others.append(f"python {str(python).replace(' ', '')}")
    for line in manifest.strings(manifest.project, "dependencies"):
        if wish := re.fullmatch(r"\s*torch\s*([<>=!~][^;]*)", line, re.IGNORECASE):
            others.append(f"pytorch {as_conda('torch', wish[1].replace(' ', '')).value}")
    names = manifest.channels(environment)
    return Resolver(Channels(names, platform, manifest.root, manifest.exclude_newer), others)


def conda_packages(manifest: Manifest, environment: str, platform: str) -> Records:
    """What the environment's conda dependencies come to, ahead of pixi's own solve."""
    specs = [
        spec
        for feature in manifest.features(environment)
        for name, value in manifest.dependencies(feature, platform).items()
        if (spec := match_spec(name, value))
    ]
    glibc = manifest.declared_glibc(manifest.features(environment)) or PORTABLE_GLIBC
    solved = resolver_for(manifest, environment, platform).solve(tuple(specs), glibc, "99")
    return solved if isinstance(solved, list) else []


def _is_ours(name: str, value: Any, platform: str) -> bool:
    """Whether a line of the toolchain's table is as toolpin writes it, and not narrowed by hand."""
    return value == "*" and name in packages.pinned_names(platform)
