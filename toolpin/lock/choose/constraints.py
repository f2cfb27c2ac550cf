"""What a manifest's own dependencies require of the toolchain."""

from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from rattler import MatchSpec

from toolpin.documents.manifest import tool_table
from toolpin.documents.manifest.model import Manifest
from toolpin.documents.manifest.specs import match_spec, parse_requirement, public_specifier
from toolpin.lock.choose.search import Resolver
from toolpin.lock.choose.solver import final_releases
from toolpin.lock.pypi.project import end_of
from toolpin.system import cuda_toolkit
from toolpin.system.network.repodata import Channels
from toolpin.toolchain import pins
from toolpin.toolchain.request import Request
from toolpin.workspace.model import Workspace


def resolver_for(
    workspace: Workspace,
    manifest: Manifest,
    environment: str,
    platform: str,
    request: Request | None = None,
) -> Resolver:
    """A resolver that keeps the user's own dependencies installable."""
    toolchains = set(map(tool_table.feature_name, (environment, *tool_table.owners(manifest))))
    features = manifest.group_features(environment)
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
    offered = nvccs(workspace, request.nvcc_from if request else None, platform)
    owner = tool_table.owner_of(manifest, environment) or environment
    attached = tool_table.attached(manifest, owner)
    return Resolver(channels, others, _torch_requirements(manifest, owner), offered, attached)


def _torch_requirements(manifest: Manifest, owner: str) -> list[Requirement]:
    found = [Requirement(f"torch{one.torch}") for one in tool_table.frameworks(manifest, owner)]
    for text in manifest.strings(manifest.project, "dependencies"):
        listed = parse_requirement(text, manifest.path)
        if canonicalize_name(listed.name) == "torch":
            found.append(Requirement(f"torch{public_specifier(str(listed.specifier))}"))
            found[-1].marker = listed.marker
    return found


def dated_bounds(workspace: Workspace, manifest: Manifest) -> dict[tuple[str, str], dict[str, str]]:
    """The bounds that `--as-of` sets on the user's conda dependencies, by feature and platform."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    for owner in tool_table.owners(manifest):
        request, feature = tool_table.request(manifest, owner), tool_table.feature_name(owner)
        for platform in request.platform if (end := end_of(request)) else ():
            resolver = resolver_for(workspace, manifest, owner, platform)
            for spec in map(MatchSpec, resolver.others):
                name = str(spec.name.normalized)
                then = [
                    r for r in resolver.records(name) if r.timestamp and end and r.timestamp < end
                ]
                is_ours = name in manifest.dependencies(feature, platform)
                if not is_ours and (versions := [r.version for r in then if spec.matches(r)]):
                    found.setdefault((feature, platform), {})[name] = f"<={max(versions)}"
    return found


def nvccs(workspace: Workspace, origin: str | None, platform: str) -> list[str]:
    """The versions of nvcc that `--nvcc-from` offers."""
    if not origin:
        return []
    if origin.startswith("/"):
        return [cuda_toolkit.version(cuda_toolkit.folder_here(origin))]
    return final_releases(Channels([origin], platform, workspace.connection).records("cuda-nvcc"))


def _is_ours(name: str, value: Any, platform: str) -> bool:
    """Whether a line of the toolchain's table is toolpin's to write, and not narrowed by hand."""
    is_open = (value == "*" or "channel" in value) and name in pins.pinned_names(platform)
    return is_open or name in pins.versioned_names(platform)
