"""Bringing the lock and the prefix up to date, as far as the command's flags allow."""

import contextlib
from pathlib import Path

from toolpin import console, files, variables
from toolpin.activation.install_record import Installation
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.install.conda import install
from toolpin.lockfile.model import Lock, require_sound, unmet_wishes
from toolpin.locking import commit
from toolpin.locking.solve import settle
from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest
from toolpin.pixi import name_map, package_cache
from toolpin.pixi.binary import find_pixi
from toolpin.pixi.run import Pixi
from toolpin.workspace import layout
from toolpin.workspace.lock_mode import Selection, spelling


def refresh(path: Path, name: str, selection: Selection) -> Installation:
    manifest = Manifest.read(path)
    request = tool_table.request(manifest, tool_table.require_owner(manifest, name))
    platform = detect.conda_platform()
    if platform not in manifest.platforms(name) or platform not in request.platform:
        targets = " and ".join(request.platform)
        raise ToolpinError(
            f"the toolchain of `{name}` is for {targets}, and this machine is {platform}",
            hint="install it on the target machine; locking works from anywhere",
        )
    pixi = Pixi(find_pixi(manifest, offline=selection.offline), path)
    manifest, lock = usable_lock(manifest, pixi, selection)
    if not (locked := lock.get(name, platform)):
        raise ToolpinError(
            f"`pixi.lock` has no environment `{name}` for {platform}",
            hint="run the command without `--frozen`",
        )
    require_sound(manifest, lock, only=name)
    if unmet := unmet_wishes(manifest, locked, request):
        if selection.locked or _ci_forbids_locking(selection):
            raise unmet
        console.warn(f"{unmet.message}; {unmet.hint}")
    with layout.workspace_lock(manifest.root), package_cache.in_use():
        on_disk = files.read_text(path), files.read_text(manifest.lock_path)
        if on_disk == (manifest.text, lock.text):
            checked = not selection.frozen and not unmet
            return install(manifest, locked, pixi, offline=selection.offline, lock_checked=checked)
    # Another command has changed them meanwhile, and pixi would install what was not checked.
    return refresh(path, name, selection)


def usable_lock(manifest: Manifest, pixi: Pixi, selection: Selection) -> tuple[Manifest, Lock]:
    lock = Lock.read(manifest.lock_path)
    commit.make_readable(manifest)
    with contextlib.suppress(OSError):  # Only locking needs it, so a read-only folder does not.
        name_map.ensure_map(manifest, manifest.root)
    if lock and (selection.frozen or pixi.lock_is_current()):
        return manifest, lock
    flags = [spelling(flag) for flag in ("locked", "frozen", "offline") if getattr(selection, flag)]
    if flags:
        raise ToolpinError(
            f"`pixi.lock` is {'out of date' if lock else 'missing'}, and `{flags[0]}` forbids "
            "writing it",
            hint=f"run the command once without `{flags[0]}`",
        )
    if lock and _ci_forbids_locking(selection):
        raise ToolpinError(
            "`pixi.lock` is out of date, and `CI=true` forbids writing it",
            hint="run `toolpin lock` and commit the result, or set `TOOLPIN_LOCKED=false`",
        )
    changed, lock = settle(manifest)
    commit.commit(manifest, changed, lock)
    return changed, lock


def _ci_forbids_locking(selection: Selection) -> bool:
    return variables.in_ci() and not selection.frozen and variables.flag("locked") is None
