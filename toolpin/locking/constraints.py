"""What a manifest's own dependencies require of the toolchain."""

from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest
from toolpin.manifest.specs import match_spec, parse_requirement, public_specifier
from toolpin.network.repodata import Channels, Records
from toolpin.resolver import pins
from toolpin.resolver.search import Resolver
from toolpin.toolchain.request import PORTABLE_GLIBC
from toolpin.workspace.model import Workspace


def resolver_for(
    workspace: Workspace, manifest: Manifest, environment: str, platform: str
) -> Resolver:
    """A resolver that keeps the user's own dependencies installable."""
    toolchains = set(map(tool_table.feature_name, (environment, *tool_table.owners(manifest))))
    group = manifest.solve_group(environment)
    features = dict.fromkeys(feature for name in group for feature in manifest.features(name))
    others = [
        spec
        for feature in features
        for name, value in manifest.dependencies(feature, platform).items()
        if not (feature in toolchains and _is_ours(name, value, platform))
        and (spec := match_spec(name, value))
    ]
    if python := manifest.project.get("requires-python"):
        others.append(f"python {str(python).replace(' ', '')}")
    names = manifest.channels(environment)
    channels = Channels(names, platform, workspace.connection, manifest.exclude_newer)
    return Resolver(channels, others, _torch_requirements(manifest, environment))


def _torch_requirements(manifest: Manifest, environment: str) -> list[Requirement]:
    owner = tool_table.owner_of(manifest, environment) or environment
    found = [Requirement(f"torch{one.torch}") for one in tool_table.frameworks(manifest, owner)]
    for text in manifest.strings(manifest.project, "dependencies"):
        listed = parse_requirement(text, manifest.path)
        if canonicalize_name(listed.name) == "torch":
            found.append(Requirement(f"torch{public_specifier(str(listed.specifier))}"))
            found[-1].marker = listed.marker
    return found


def conda_packages(
    workspace: Workspace, manifest: Manifest, environment: str, platform: str
) -> Records:
    """Solve the environment's conda dependencies, ahead of pixi. Empty if they clash."""
    specs = [
        spec
        for feature in manifest.features(environment)
        for name, value in manifest.dependencies(feature, platform).items()
        if (spec := match_spec(name, value))
    ]
    glibc = manifest.declared_glibc(manifest.features(environment)) or PORTABLE_GLIBC
    resolver = resolver_for(workspace, manifest, environment, platform)
    solved = resolver.solve(tuple(specs), glibc, "99")
    return solved if isinstance(solved, list) else []


def _is_ours(name: str, value: Any, platform: str) -> bool:
    """Whether a line of the toolchain's table is toolpin's to write, and not narrowed by hand."""
    is_open = value == "*" and name in pins.pinned_names(platform)
    return is_open or name in pins.versioned_names(platform)
