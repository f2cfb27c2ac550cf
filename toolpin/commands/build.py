"""`toolpin build`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin import console, files
from toolpin.build.first_use import ahead, ops
from toolpin.build.recipes.build import build as build_recipes
from toolpin.build.recipes.built_kernels import NAME
from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.build.recipes.package import write_wheel
from toolpin.commands.ensure import ensure
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import known_packages, tool_table
from toolpin.errors import UsageError, did_you_mean
from toolpin.system import detect
from toolpin.toolchain.model import ATTACHED_TORCH
from toolpin.workspace.environment import Environment
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace


def build(
    workspace: Workspace,
    environment: str | None,
    mode: LockMode,
    words: Sequence[str],
    folder: Path | None,
    *,
    rebuild: bool,
    force: bool,
) -> Iterator[Path]:
    """Build what `words` name, or else every recipe and every first-use op.

    With a `folder`, this yields each wheel that it has put there.
    """
    # What is wrong with the command is reported before gigabytes are installed.
    available = KnownRecipes(workspace.root)
    if folder:
        files.make_folder(folder)
    locked = _locked(workspace, environment)
    known = ops.checked(workspace.manifest, locked, available.folders)
    others = [one for one in words if one not in available.folders]
    for_ops = [one for one in others if ops.named(known, one)]
    packages = _named(workspace, locked, others, known, wants_wheels=bool(folder))
    recipes = [one for one in words if one not in (*packages, *for_ops)]
    if has_recipes := bool(recipes or not words):
        available.check(recipes)

    if names := [*dict.fromkeys(packages.values())]:
        anew = names if rebuild else ()
        active = ensure(workspace, environment, mode, force=True, rebuild=anew, needed=names)
        console.say(f"Installed {', '.join(f'`{name}`' for name in names)}")
        if folder:
            yield from _exported(active, mode, names, folder, force=force)

    if has_recipes:
        active = ensure(workspace, environment, mode)
        result = build_recipes(active, recipes, available, rebuild=rebuild)
        for name in result.recipes:
            state = "From the cache:" if name in result.restored else "Up to date:"
            console.say(f"{'Built' if name in result.compiled else state} {NAME}.{name}")
        if folder:
            yield write_wheel(result.contents, folder, result.bound_to)

    # Installing may have changed the lock.
    known = ops.checked(workspace.manifest, _locked(workspace, environment), available.folders)
    if not folder and (for_ops or (known and not words)):
        ahead.build(ensure(workspace, environment, mode, as_job=True), for_ops, rebuild=rebuild)


def _locked(workspace: Workspace, environment: str | None) -> Locked | None:
    name = workspace.environment_name(environment)
    return workspace.lock.get(name, detect.conda_platform()) if workspace.lock else None


def _named(
    workspace: Workspace,
    locked: Locked | None,
    words: Sequence[str],
    known: Sequence[ops.Op],
    *,
    wants_wheels: bool,
) -> dict[str, str]:
    """Those of `words` that name a source package, each with the name that the lock has."""
    entries, found = known_packages.of(workspace.manifest), {}
    sources = locked.source_packages if locked else []
    for word in words:
        entry = known_packages.find(entries, word)
        package = entry.name if entry else canonicalize_name(word)
        if package in sources:
            found[word] = package
        elif ops.named(known, word) and not wants_wheels:
            continue
        elif word in (op.name for op in known):
            raise UsageError(
                f"`{word}` is compiled at first use, so it has no wheel", hint="leave out `--wheel`"
            )
        elif locked and ops.version_in(locked, entry or known_packages.Extension(package)):
            flag = workspace.flag_for(locked.environment)
            first = f"toolpin remove{flag} {package} && " * (package not in locked.pypi)
            command = f"{first}toolpin add{flag} --from-source {package}"
            raise UsageError(
                f"`{word}` comes prebuilt, so there is nothing to build",
                hint=f"to compile it, run `{command}`"
                if entry or not first
                else "to compile it, take it from PyPI in place of conda, with `add --from-source`",
            )
        elif locked and entry and (entry.first_use or entry.cuda_first_use):
            step = f"run `toolpin add{workspace.flag_for(locked.environment)} {package}` first"
            if tool_table.source_of(workspace.manifest, locked.environment) == ATTACHED_TORCH:
                name, code = next(iter({**entry.cuda_first_use, **entry.first_use}.items()))
                line = f"{package}-{name} = {json.dumps(code)}"
                step = f"put its ops into `[tool.toolpin.first-use]`, such as\n  {line}"
            raise UsageError(f"`{word}` is not in the lock", hint=step)
        elif hint := did_you_mean(Path(word).name, [*sources, *ops.words(known)]):
            raise UsageError(
                f"there is no recipe, source package or first-use extension `{word}`", hint=hint
            )
    return found


def _exported(
    active: Environment, mode: LockMode, names: Sequence[str], folder: Path, *, force: bool
) -> list[Path]:
    from toolpin.build.source_install import SourceInstall

    with active.workspace.installing(), active.workspace.caches.mutex(shared=True):
        install = SourceInstall.of(active, offline=mode.with_variables().offline)
        due = (one for one in install.packages if one.name in names)
        return [install.export(one, folder, force=force) for one in due]
