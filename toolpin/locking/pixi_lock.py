"""Having pixi check or lock a manifest that need not be saved. No file of the workspace changes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from toolpin import console, credentials
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.lockfile.model import Lock
from toolpin.locking import constraints
from toolpin.manifest import tool_table
from toolpin.manifest.model import DEFAULT, Manifest
from toolpin.network.connection import require_online
from toolpin.pixi import name_map, package_cache, scratch_workspace, wheel_cache
from toolpin.pixi.messages import PixiError
from toolpin.pixi.run import Pixi
from toolpin.workspace.model import Workspace


@contextmanager
def _reading(workspace: Workspace, manifest: Manifest, lock: Lock | None) -> Iterator[Pixi]:
    """pixi for commands that only read `manifest` and `lock`."""
    pixi = workspace.pixi(manifest.channels(DEFAULT))
    # In place where possible: through the copy's links, pixi takes a local package for another.
    is_saved = workspace.manifest_path.exists() and manifest.text == workspace.manifest.text
    if is_saved and not workspace.marked_files():
        yield pixi
    else:
        with scratch_workspace.copy_of(pixi, manifest, lock.text if lock else None) as copy:
            yield copy


def check_manifest(workspace: Workspace) -> None:
    """Raise pixi's own error about the saved manifest, if it has one."""
    with _reading(workspace, workspace.manifest, None) as pixi:
        pixi.check_manifest()


def is_up_to_date(workspace: Workspace, manifest: Manifest | None = None) -> bool:
    """Whether the saved lock satisfies `manifest`, or else the saved manifest."""
    if not workspace.lock:
        return False
    with _reading(workspace, manifest or workspace.manifest, workspace.lock) as pixi:
        return pixi.why_outdated() is None


def lock_for(workspace: Workspace, manifest: Manifest, command: Sequence[str]) -> Lock:
    """The lock that pixi's `command` makes for `manifest`, starting from the saved lock."""
    present = workspace.lock
    is_usable = present and not scratch_workspace.is_left_in(present.text)
    if present and is_usable and command == ("lock",) and is_up_to_date(workspace, manifest):
        return present
    require_online()
    start = name_map.labelled(manifest, present.text) if present else None
    original = workspace.pixi(manifest.channels(DEFAULT))
    with scratch_workspace.copy_of(original, manifest, start) as pixi:
        variables = {}
        if using := manifest.environments_with_pypi:
            owners = tool_table.owners(manifest)
            toolchains = [manifest.feature(tool_table.feature_name(one)) for one in owners]
            variables = wheel_cache.variables(wheel_cache.folder(pixi.caches, "lock", toolchains))
        if using and name_map.needs_every_name(manifest):
            names = (
                record.name.normalized
                for name in using
                for platform in manifest.platforms(name)
                for record in constraints.conda_packages(workspace, manifest, name, platform)
            )
            name_map.write_with(manifest, names, pixi.manifest.parent)
        try:
            with console.progress("Locking"):
                pixi.lock(command, variables, may_install=False)
        except PixiError as error:
            if not error.needs_install:
                raise
            _announce_install(workspace, manifest)
            pixi.require_safe_path(manifest.name)
            with console.progress("Locking, with a temporary copy of the environment"):
                pixi.lock(command, variables, may_install=True)
        text = scratch_workspace.written_lock(manifest, pixi.manifest.parent)
    _require_no_credentials(text)
    return Lock(text, workspace.lock_path)


def _require_no_credentials(lock: str) -> None:
    """pixi copies the address of a channel or an index into the lock just as it was written."""
    if url := next(filter(credentials.has_login, re.findall(r"https?://\S+", lock)), None):
        raise ToolpinError(
            f"the credentials in `{url}` would be written to `pixi.lock`",
            hint="take them out of the manifest, and store them with `pixi auth login` or in "
            "`~/.netrc`",
        )


def _announce_install(workspace: Workspace, manifest: Manifest) -> None:
    here, using = detect.conda_platform(), manifest.environments_with_pypi
    if away := [name for name in using if here not in manifest.platforms(name)]:
        raise ToolpinError(
            f"a source package must be built to be locked, and `{away[0]}` is not for {here}",
            hint="lock on a machine of the target's platform, or require a release with a wheel",
        )
    solved = (constraints.conda_packages(workspace, manifest, name, here) for name in using)
    records = {record.file_name: record for one in solved for record in one}.values()
    total = sum(record.size or 0 for record in records)
    missing = package_cache.download_size(workspace.caches, records)
    console.note(
        "a source package must be built to read its dependencies; installing a temporary "
        f"environment of {console.size(total)}, with {console.size(missing)} to download"
    )
