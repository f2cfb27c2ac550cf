"""Changing the manifest and the lock together, or not at all.

pixi locks a copy of the workspace. The real files are replaced only when that has succeeded and
the rules accept the result, so no failure or interruption before then can touch them.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from toolpin import console, files, interrupts
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.lockfile.model import Lock
from toolpin.locking import constraints
from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest
from toolpin.network.repodata import require_online
from toolpin.pixi import name_map, scratch_workspace
from toolpin.pixi.binary import find_pixi
from toolpin.pixi.package_cache import download_size
from toolpin.pixi.run import Pixi, PixiError
from toolpin.workspace import layout


def solve(manifest: Manifest, command: Sequence[str] = ("lock",)) -> Lock:
    """The lock that `manifest` would have, starting from the present one. Nothing is written."""
    present = Lock.read(manifest.lock_path)
    # pixi accepts a lock whose packages lie in a stage, but cannot install it.
    is_usable = present and f"/{scratch_workspace.FOLDER}/" not in present.text
    if present and is_usable and command == ("lock",) and is_current(manifest):
        return present
    require_online()
    with scratch_workspace.staged(manifest, present) as pixi:
        stage = pixi.manifest.parent
        variables = {"CONDA_OVERRIDE_CUDA": "99"}
        if any(name_map.is_used(manifest, name) for name in manifest.environments):
            toolchains = [
                manifest.feature(tool_table.feature_name(o)) for o in tool_table.owners(manifest)
            ]
            variables |= name_map.build_variables(name_map.wheel_cache("lock", toolchains))
            name_map.complete_map(manifest, stage)
            name_map.label_lock(manifest, stage)
        try:
            with console.progress("Locking"):
                pixi.run([*command, "--no-install"], "lock the workspace", variables)
        except PixiError as error:
            if "installation of conda environment" not in error.output:
                raise
            _announce_install(manifest)
            pixi.require_inert_path(manifest.name)
            with console.progress("Locking, with a temporary copy of the environment"):
                pixi.run(command, "lock the workspace", variables)
        text = scratch_workspace.written_lock(manifest, stage)
        _require_no_credentials(text)
        return Lock(text, manifest.lock_path)


def _require_no_credentials(lock: str) -> None:
    """pixi copies a channel's or an index's address into the lock just as it was written."""
    if url := next(filter(console.has_credentials, re.findall(r"https?://\S+", lock)), None):
        raise ToolpinError(
            f"the credentials in `{url}` would be written to `pixi.lock`",
            hint="take them out of the manifest, and store them with `pixi auth login` or in "
            "`~/.netrc`",
        )


def _announce_install(manifest: Manifest) -> None:
    here = detect.conda_platform()
    using = [name for name in manifest.environments if name_map.is_used(manifest, name)]
    if away := [name for name in using if here not in manifest.platforms(name)]:
        raise ToolpinError(
            f"a source package must be built to be locked, and `{away[0]}` is not for {here}",
            hint="lock on a machine of the target's platform, or require a release with a wheel",
        )
    records = {
        r.file_name: r for name in using for r in constraints.conda_packages(manifest, name, here)
    }
    total = sum(record.size or 0 for record in records.values())
    missing = download_size(records.values())
    console.note(
        "a source package tells its dependencies only inside the environment, so locking installs "
        f"it: {console.size(total)}, with {console.size(missing)} to download"
    )


def check(manifest: Manifest) -> None:
    """Raise pixi's own complaint about `manifest`, if it has one."""
    with scratch_workspace.staged(manifest, None) as pixi:
        pixi.check_manifest()


def is_current(manifest: Manifest) -> bool:
    """Whether the lock on disk satisfies `manifest`."""
    lock = Lock.read(manifest.lock_path)
    if not lock:
        return False
    # In place where it can be: through the stage's links, pixi takes a local package for another.
    if _is_saved_as(manifest.path, manifest.text) and _is_saved_as(manifest.lock_path, lock.text):
        return Pixi(find_pixi(manifest), manifest.path).lock_is_current()
    with scratch_workspace.staged(manifest, lock) as pixi:
        return pixi.lock_is_current()


def commit(before: Manifest | None, after: Manifest, lock: Lock) -> None:
    """Write both files. `before` is the manifest that the change started from."""
    with layout.workspace_lock(after.root):
        old = after.path.read_bytes() if after.path.exists() else None
        if old is not None and files.decode(old) not in (before and before.text, after.text):
            raise ToolpinError(
                f"`{after.path}` changed while toolpin was working", hint="run the command again"
            )
        with interrupts.deferred():
            name_map.ensure_map(after, after.root)
            files.write(after.path, _saved_like(old, after.text))
            try:
                if not after.lock_path.exists() or files.read_text(after.lock_path) != lock.text:
                    files.write(after.lock_path, lock.text.encode())
            except OSError:
                after.path.unlink() if old is None else files.write(after.path, old)
                raise


def make_readable(manifest: Manifest) -> None:
    """Save the two files as plain UTF-8 if they are not: pixi reads nothing else."""
    for path in (manifest.path, manifest.lock_path):
        if path.exists() and not _is_saved_as(path, text := files.read_text(path)):
            files.write(path, _saved_like(path.read_bytes(), text))
            console.note(f"saved `{path.name}` as plain UTF-8, since pixi reads nothing else")


def _is_saved_as(path: Path, text: str) -> bool:
    return path.exists() and path.read_bytes().replace(b"\r\n", b"\n") == text.encode()


def _saved_like(old: bytes | None, text: str) -> bytes:
    if old is None:
        return text.encode()
    if old.replace(b"\r\n", b"\n") == text.encode():
        return old
    return (text.replace("\n", "\r\n") if b"\r\n" in old.replace(b"\0", b"") else text).encode()
