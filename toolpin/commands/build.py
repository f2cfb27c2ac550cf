"""`toolpin build` for source packages."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin import console
from toolpin.build.source_install import SourceInstall
from toolpin.commands.ensure import ensure
from toolpin.documents.manifest import known_packages
from toolpin.errors import UsageError, did_you_mean
from toolpin.system import detect
from toolpin.workspace.environment import Environment
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace


def named(workspace: Workspace, environment: str | None, words: Sequence[str]) -> dict[str, str]:
    """Those of `words` that name a source package, each with the name that the lock has."""
    lock, name = workspace.lock if words else None, workspace.environment_name(environment)
    if not (locked := lock and lock.get(name, detect.conda_platform())):
        return {}
    entries, found = known_packages.of(workspace.manifest), {}
    for word in words:
        entry = known_packages.find(entries, word)
        package = entry.name if entry else canonicalize_name(word)
        if package in locked.source_packages:
            found[word] = package
        elif package in locked.pypi or ((entry and entry.conda) or package) in locked.conda:
            raise UsageError(
                f"`{word}` comes prebuilt, so there is nothing to build",
                hint="to compile it, add its source with `--pypi`; for a release on an index, also "
                "list it in `no-binary` of `[pypi-options]`",
            )
        elif hint := did_you_mean(Path(word).name, locked.source_packages):
            raise UsageError(f"there is no recipe or source package `{word}`", hint=hint)
    return found


def build(
    workspace: Workspace,
    environment: str | None,
    mode: LockMode,
    names: Sequence[str],
    folder: Path | None,
    *,
    rebuild: bool,
    force: bool,
) -> list[Path]:
    """Bring these packages up to date. With a `folder`, copy their wheels there."""
    anew = names if rebuild else ()
    active = ensure(workspace, environment, mode, force=True, rebuild=anew, needed=names)
    console.say(f"Installed {', '.join(f'`{name}`' for name in names)}")
    if not folder:
        return []
    with workspace.installing(), workspace.caches.mutex(shared=True):
        install = source_install(active, mode)
        return [
            install.export(one, folder, force=force)
            for one in install.packages
            if one.name in names
        ]


def source_install(environment: Environment, mode: LockMode) -> SourceInstall:
    lock = environment.workspace.require_lock()
    locked = lock.get(environment.name, environment.installation.platform)
    assert locked
    return SourceInstall(environment, locked, offline=mode.with_variables().offline)
