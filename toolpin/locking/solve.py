"""From a changed manifest to one that locks.

pixi solves conda first and PyPI second, and never goes back. Where the second step fails for
something that the first could have given, the manifest gains that line, said aloud, and pixi
tries again.
"""

import re
from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name
from rattler import MatchSpec

from toolpin import console
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.lockfile.model import Lock, require_sound, with_toolchains
from toolpin.locking import choose, commit
from toolpin.locking.constraints import resolver_for
from toolpin.manifest import dependencies, pypi_names, tool_table
from toolpin.manifest.draft import Editor
from toolpin.manifest.model import DEFAULT, Manifest
from toolpin.manifest.specs import CONDA, PYPI, Entry, as_conda, build_requirements
from toolpin.pixi import name_map
from toolpin.pixi.run import PixiError
from toolpin.resolver import reasons
from toolpin.resolver.search import Resolver
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.versions import minor

_MOST_ATTEMPTS = 8
_SPECIFIER = r"(?:[<>=!~]=?[\w.*+]*[\w*](?:, ?(?=[<>=!~]))?)+"


def settle(manifest: Manifest, command: Sequence[str] = ("lock",)) -> tuple[Manifest, Lock]:
    """The manifest and lock to write. Nothing is written yet."""
    manifest = _with_build_tools(name_map.equip(manifest))
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        try:
            lock = commit.solve(manifest, command)
        except PixiError as error:
            mended = _mend(manifest, " ".join(error.output.replace("│", " ").split()))
            if not attempts_left or mended.text == manifest.text:
                raise _explained(manifest, error) from error
        else:
            mended = _with_companions(manifest, lock)
            if not attempts_left or mended.text == manifest.text:
                break
        manifest = mended
    require_sound(manifest, lock)
    return manifest, lock


def _supply(manifest: Manifest, environment: str, entry: Entry, why: str) -> Manifest:
    """Add a conda dependency for `environment`, narrowing the one of that name if there is one."""
    alone = environment if len(manifest.environments) > 1 else None
    feature = manifest.feature(dependencies.own_feature(alone) if alone else DEFAULT)
    present = manifest.table(feature, CONDA).get(entry.name)
    if present is not None and (not isinstance(present, str) or entry.value in ("*", present)):
        return manifest
    if present not in (None, "*"):
        if entry.value in present:
            return manifest
        entry = Entry(CONDA, entry.name, f"{present},{entry.value}")
    console.note(f"adding `{entry.name} {entry.value}` from conda, {why}".replace(" *`", "`"))
    return dependencies.add(manifest, alone, [entry])


def _with_build_tools(manifest: Manifest) -> Manifest:
    """Without isolation, what a local package's build requires must be in the environment."""
    for environment in manifest.environments:
        if not tool_table.owner_of(manifest, environment):
            continue
        for package, value in dict(name_map.entries(manifest, environment)).items():
            if isinstance(value, Mapping) and "path" in value:
                for tool in build_requirements(manifest.root / str(value["path"])):
                    manifest = _with_tool(manifest, environment, tool, package)
    return manifest


def _with_tool(manifest: Manifest, environment: str, tool: str, package: str) -> Manifest:
    platform = detect.conda_platform()
    declared = {
        canonicalize_name(name)
        for feature in manifest.features(environment)
        for table in (CONDA, PYPI)
        for name in manifest.dependencies(feature, platform, table)
    }
    if {tool, pypi_names.conda_name(tool)} & declared or platform not in manifest.platforms(
        environment
    ):
        return manifest
    resolver = resolver_for(manifest, environment, platform)
    for name in dict.fromkeys([pypi_names.conda_name(tool), tool.replace("-", "_")]):
        if resolver.records(name):
            return _supply(
                manifest, environment, Entry(CONDA, name, "*"), f"which `{package}` needs to build"
            )
    return manifest


def _failed_environment(output: str) -> str:
    found = re.search(r"requirements of environment '([\w-]+)'", output)
    return found[1] if found else DEFAULT


def _mend(manifest: Manifest, output: str) -> Manifest:
    environment = _failed_environment(output)
    if found := re.search(
        r"metadata name `([\w.-]+)` does not match given name `([\w.-]+)`", output
    ):
        return _renamed(manifest, found[2], found[1])
    if found := re.search(r"No module named '(\w+)", output):
        tool = {"poetry": "poetry-core", "mesonpy": "meson-python"}.get(found[1], found[1])
        return _with_tool(manifest, environment, canonicalize_name(tool), "a source package")
    for name, pinned in re.findall(
        r"([\w.-]+)==([\w.]*\w)", output.partition("causing a conflict")[2]
    ):
        wishes = re.findall(rf"(?:depends? on|require) {re.escape(name)}({_SPECIFIER})", output)
        wish = next((one for one in reversed(wishes) if one != f"=={pinned}"), None)
        if (
            wish
            and not dependencies.is_toolchain_part(name)
            and not pypi_names.is_cuda_runtime(name)
        ):
            entry = as_conda(name, wish.replace(" ", ""))
            return _supply(manifest, environment, entry, "which a PyPI package requires")
    return manifest


def _renamed(manifest: Manifest, guessed: str, real: str) -> Manifest:
    """A package given by path or URL says its name only once it is built."""
    editor = Editor(manifest)
    for place in ([], *(["feature", name] for name in manifest.table(manifest.pixi, "feature"))):
        if value := manifest.table(manifest.pixi, *place, PYPI).get(guessed):
            editor.update([*place, PYPI], {real: value}, remove=[guessed])
    return editor.manifest


def _with_companions(manifest: Manifest, lock: Lock) -> Manifest:
    """Take from conda the torchvision or torchaudio that some PyPI package has pulled in."""
    for locked, _ in with_toolchains(manifest, lock):
        # triton is not linked against torch, and conda has it only for some.
        for name in sorted(filter(pypi_names.is_companion, locked.pypi.keys() - {"triton"})):
            manifest = _supply(
                manifest,
                locked.environment,
                Entry(CONDA, name, "*"),
                "which a PyPI package needs, to match the locked torch",
            )
    return manifest


def _explained(manifest: Manifest, error: PixiError) -> ToolpinError:
    """For a conda clash, the resolver's few lines in place of the solver's tree."""
    output = " ".join(error.output.replace("│", " ").replace("-\n", "-").split())
    environment = _failed_environment(output)
    if not (owner := tool_table.owner_of(manifest, environment)):
        return error
    init = tool_table.init_command(owner)
    if wish := re.search(rf"(?:depends? on|require) torch({_SPECIFIER})", output):
        error.hint = (
            f"it needs another torch: run `{init} --torch '{wish[1].replace(' ', '')}'` first"
        )
    elif absent := re.search(r"([\w.-]+) was not found in the package registry", output):
        error.hint = f"the index has no package `{absent[1]}`; check the name"
    if "solve requirements of environment" not in output:
        return error
    request = tool_table.request(manifest, owner)
    for platform in request.platform:
        held = choose.locked_toolchains(manifest, owner).get(platform)
        resolver = resolver_for(manifest, environment, platform)
        _require_satisfiable(resolver)
        choice = reasons.choose(resolver, request, held)
        if held and (moves := _flags_between(held, choice.toolchain)):
            passed = choice.passed_over
            why = next((one.reason for one in passed if "clash" in one.reason), "it cannot be had")
            return ToolpinError(
                f"`{environment}` has {reasons.headline(held)}, and {why}",
                hint=f"`{init} {moves}` moves it to a toolchain that fits",
            )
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


def _flags_between(old: Toolchain, new: Toolchain) -> str:
    """The one flag that takes `old` towards `new`: the other parts follow from it."""
    for flag, part in (("torch", "torch"), ("cuda", "nvcc"), ("gcc", "gcc"), ("python", "python")):
        before, after = (minor(getattr(one, part) or "0") for one in (old, new))
        if before != after:
            return f"--{flag} {after}"
    return ""
