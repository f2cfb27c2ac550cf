"""Locking a changed manifest.

pixi solves conda first and PyPI second, and never goes back. If the PyPI solve fails and a conda
package would fix it, toolpin adds that package, tells the user and tries again.
"""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from rattler import MatchSpec

from toolpin import console
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.lockfile.check import require_valid, with_toolchains
from toolpin.lockfile.model import Lock
from toolpin.locking import choose, pixi_lock
from toolpin.locking.constraints import resolver_for
from toolpin.manifest import dependencies, tool_table
from toolpin.manifest.draft import Draft
from toolpin.manifest.model import CONDA, DEFAULT, PYPI, Manifest
from toolpin.manifest.specs import Entry, as_conda, build_requirements, public_specifier
from toolpin.pixi import name_map
from toolpin.pixi.messages import PixiError
from toolpin.resolver import reasons
from toolpin.resolver.search import Resolver
from toolpin.toolchain import packages, pypi_names
from toolpin.toolchain.markers import marker_values
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.request import Refusal, Request, parse_request
from toolpin.toolchain.versions import minor
from toolpin.workspace.model import Workspace

_MOST_ATTEMPTS = 8
_BUILD_TOOLS = {"poetry": "poetry-core", "mesonpy": "meson-python"}
"""The packages of build backends whose module has another name."""


def solve(workspace: Workspace, manifest: Draft, command: Sequence[str] = ("lock",)) -> Lock:
    """Complete `manifest` until it locks, and return its lock. Nothing is saved."""
    add_pypi_options(manifest)
    _add_build_tools(workspace, manifest)
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        before = manifest.text
        try:
            lock = pixi_lock.lock_for(workspace, manifest, command)
        except PixiError as error:
            if attempts_left:
                _fix(workspace, manifest, error)
            if manifest.text == before:
                raise _explained(workspace, manifest, error) from error
        else:
            if attempts_left:
                _add_companions(manifest, lock)
            if manifest.text == before:
                break
    require_valid(manifest, lock)
    return lock


def add_pypi_options(manifest: Draft) -> None:
    """Make PyPI packages use the toolchain's torch, and build against it."""
    using = manifest.environments_with_pypi
    for owner in filter(None, dict.fromkeys(tool_table.owner_of(manifest, one) for one in using)):
        keys = ["feature", tool_table.feature_name(owner), "pypi-options"]
        if "no-build-isolation" not in manifest.table(manifest.pixi, *keys):
            comment = "Source packages build against the locked torch."
            manifest.update(keys, {"no-build-isolation": True}, comment=comment)
    if using:
        name_map.declare(manifest, (one for name in using for one in manifest.channels(name)))


def _add_conda(manifest: Draft, environment: str, entry: Entry, why: str) -> None:
    """Add a conda dependency for `environment`, or narrow the one of that name."""
    alone = environment if len(manifest.environments) > 1 else None
    feature = manifest.feature(dependencies.own_feature(alone) if alone else DEFAULT)
    present = manifest.table(feature, CONDA).get(entry.name)
    if present is not None and (not isinstance(present, str) or entry.value in ("*", present)):
        return
    if present not in (None, "*"):
        if entry.value in present:
            return
        entry = Entry(CONDA, entry.name, f"{present},{entry.value}")
    console.note(f"adding `{entry.name} {entry.value}` from conda, {why}".replace(" *`", "`"))
    dependencies.add(manifest, alone, [entry])


def _add_build_tools(workspace: Workspace, manifest: Draft) -> None:
    """Without isolation, what a local package's build requires must be in the environment."""
    platform = detect.conda_platform()
    for environment in manifest.environments:
        if not (owner := tool_table.owner_of(manifest, environment)):
            continue
        python = manifest.dependencies(tool_table.feature_name(owner), platform).get("python")
        values = marker_values(platform, minor(str(python).lstrip("=")))
        for package, value in manifest.pypi_dependencies(environment).items():
            if isinstance(value, Mapping) and "path" in value:
                for tool in build_requirements(manifest.root / str(value["path"])):
                    if not tool.marker or tool.marker.evaluate(values):
                        _add_tool(workspace, manifest, environment, tool, f"`{package}`")


def _add_tool(
    workspace: Workspace, manifest: Draft, environment: str, tool: Requirement, package: str
) -> None:
    platform, pypi_name = detect.conda_platform(), canonicalize_name(tool.name)
    conda_name = pypi_names.conda_name(pypi_name)
    declared = {
        canonicalize_name(name)
        for feature in manifest.features(environment)
        for table in (CONDA, PYPI)
        for name in manifest.dependencies(feature, platform, table)
    }
    if {pypi_name, conda_name} & declared or platform not in manifest.platforms(environment):
        return
    resolver = resolver_for(workspace, manifest, environment, platform)
    if name := next(filter(resolver.records, (conda_name, pypi_name.replace("-", "_"))), None):
        entry = Entry(CONDA, name, public_specifier(str(tool.specifier)) or "*")
        _add_conda(manifest, environment, entry, f"which {package} needs to build")


def _fix(workspace: Workspace, manifest: Draft, error: PixiError) -> None:
    """Change `manifest` so that `error` goes away, if toolpin knows how."""
    if names := error.misnamed_package:
        _rename(manifest, *names)
    elif module := error.missing_module:
        tool = Requirement(_BUILD_TOOLS.get(module, module.strip("_")))
        _add_tool(workspace, manifest, error.environment, tool, "a source package")
    else:
        for name, pinned in error.clashing_conda_packages:
            wanted = [one for one in error.specifiers_for(name) if one != f"=={pinned}"]
            if wanted and not packages.flag_for(name) and not pypi_names.is_cuda_runtime(name):
                entry = as_conda(name, wanted[-1])
                _add_conda(manifest, error.environment, entry, "which a PyPI package requires")
                break


def _rename(manifest: Draft, guessed: str, real: str) -> None:
    """A package given by path or URL tells its name only once it is built."""
    for place in ([], *(["feature", name] for name in manifest.table(manifest.pixi, "feature"))):
        if value := manifest.table(manifest.pixi, *place, PYPI).get(guessed):
            manifest.update([*place, PYPI], {real: value}, remove=[guessed])


def _add_companions(manifest: Draft, lock: Lock) -> None:
    """Take from conda the torchvision or torchaudio that some PyPI package depends on."""
    why = "which a PyPI package needs, to match the locked torch"
    for locked, _ in with_toolchains(manifest, lock):
        # triton is not linked against torch, and conda has it only for some releases.
        for name in sorted(locked.pypi.keys() - {"triton"}):
            if packages.companion(name) == name:
                _add_conda(manifest, locked.environment, Entry(CONDA, name, "*"), why)


def _explained(workspace: Workspace, manifest: Manifest, error: PixiError) -> ToolpinError:
    """For a conda clash, the resolver's few lines in place of the solver's tree."""
    environment = error.environment
    if not (owner := tool_table.owner_of(manifest, environment)):
        return error
    flag = tool_table.environment_flag(owner)
    if wanted := error.specifiers_for("torch"):
        advice = ("it needs another torch: run ", Request(torch=wanted[0]), " first")
        return Refusal(error.message, *advice, arguments=flag)
    if absent := error.unknown_package:
        error.hint = f"the index has no package `{absent}`; check the name"
    request = tool_table.request(manifest, owner)
    for platform in request.platform if error.is_conda_clash else ():
        held = choose.locked_toolchains(manifest, workspace.lock, owner).get(platform)
        resolver = resolver_for(workspace, manifest, environment, platform)
        _require_satisfiable(resolver)
        choice = reasons.choose(resolver, request, held)
        if held and (step := _request_between(held, choice.toolchain)):
            passed = choice.passed_over
            why = next((r.reason for r in passed if "clash" in r.reason), "it is not available")
            message = f"`{environment}` has {reasons.headline(held)}, and {why}"
            return Refusal(message, step, " moves it to a toolchain that fits", arguments=flag)
    return error


def _require_satisfiable(resolver: Resolver) -> None:
    """Refuse the user's specs of one package if no release meets them, whatever the toolchain."""
    by_name: dict[str, list[str]] = {}
    for spec in resolver.others:
        by_name.setdefault(str(MatchSpec(spec).name.normalized), []).append(spec)
    for name, specs in by_name.items():
        records = resolver.records(name)
        if records and not any(all(MatchSpec(s).matches(one) for s in specs) for one in records):
            raise ToolpinError(
                f"no release of `{name}` is " + " and also ".join(f"`{spec}`" for spec in specs),
                hint=f"the newest are {', '.join(resolver.versions(name)[:6])}",
            )


def _request_between(old: Toolchain, new: Toolchain) -> Request | None:
    """The one flag that takes `old` towards `new`: the other parts follow from it."""
    for flag, part in (("torch", "torch"), ("cuda", "nvcc"), ("gcc", "gcc"), ("python", "python")):
        before, after = (minor(getattr(one, part) or "0") for one in (old, new))
        if before != after:
            return parse_request({flag: after})
    return None
