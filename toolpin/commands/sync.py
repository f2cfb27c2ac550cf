"""Bringing the lock and the prefix up to date, as far as the command's flags allow."""

import contextlib
from collections.abc import Collection

from toolpin import console, variables
from toolpin.documents import name_map
from toolpin.documents.lockfile.check import request_mismatch, require_valid
from toolpin.documents.lockfile.model import Lock
from toolpin.documents.manifest import local_gpus, tool_table
from toolpin.documents.manifest.draft import Draft
from toolpin.errors import BuildFailed, ToolpinError
from toolpin.install.steps import install
from toolpin.lock import pixi_lock
from toolpin.system import detect
from toolpin.workspace.install_record import Installation
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace


def sync(
    workspace: Workspace,
    name: str,
    mode: LockMode,
    rebuild: Collection[str] = (),
    skip_local: bool = False,
) -> tuple[Installation, list[BuildFailed]]:
    """Install the environment `name`, locking first if the manifest has changed."""
    manifest, platform = workspace.manifest, detect.conda_platform()
    request = tool_table.request(manifest, tool_table.require_owner(manifest, name))
    if platform not in manifest.platforms(name) or platform not in request.platform:
        targets = " and ".join(request.platform)
        raise ToolpinError(
            f"the toolchain of `{name}` is for {targets}, and this machine is {platform}",
            hint="install it on the target machine; locking works from anywhere",
        )
    lock = usable_lock(workspace, mode)
    if not (locked := lock.get(name, platform)):
        raise ToolpinError(
            f"`pixi.lock` has no environment `{name}` for {platform}",
            hint="run the command without `--frozen`",
        )
    require_valid(workspace.manifest, lock, only=name)
    if local_gpus.named(workspace.root):
        from toolpin.lock import extensions

        extensions.require_gpus(workspace.manifest, locked)
    if mismatch := request_mismatch(workspace.manifest, locked, request):
        if mode.locked or _ci_forbids_locking(mode):
            raise mismatch
        console.warn(f"{mismatch.message}; {mismatch.hint}")
    with workspace.changing(), workspace.caches.mutex(shared=True):
        if not workspace.reload():
            checked = not mode.frozen and not mismatch
            return install(
                workspace,
                locked,
                offline=mode.offline,
                lock_checked=checked,
                rebuild=rebuild,
                skip_local=skip_local,
            )
    # Another command has changed the files meanwhile, and pixi would install what was not checked.
    return sync(workspace, name, mode, rebuild, skip_local)


def usable_lock(workspace: Workspace, mode: LockMode) -> Lock:
    """The lock to install from. If it is out of date and `mode` allows, it is made again."""
    workspace.pixi(offline=mode.offline)
    lock = workspace.lock
    workspace.remove_byte_order_marks()
    with contextlib.suppress(OSError):  # Only locking needs it, so a read-only folder does not.
        name_map.ensure(workspace.manifest, workspace.root)
    if lock and (mode.frozen or pixi_lock.is_up_to_date(workspace)):
        return lock
    if flags := [variables.flag_name(flag) for flag in mode._fields if getattr(mode, flag)]:
        raise ToolpinError(
            f"`pixi.lock` is {'out of date' if lock else 'missing'}, and `{flags[0]}` forbids "
            "writing it",
            hint=f"run the command once without `{flags[0]}`",
        )
    if lock and _ci_forbids_locking(mode):
        raise ToolpinError(
            "`pixi.lock` is out of date, and `CI=true` forbids writing it",
            hint="run `toolpin lock` and commit the result, or set `TOOLPIN_LOCKED=false`",
        )
    from toolpin.lock.commit import commit
    from toolpin.lock.solve import solve

    lock = solve(workspace, draft := Draft(workspace.manifest))
    commit(workspace, draft, lock)
    return lock


def _ci_forbids_locking(mode: LockMode) -> bool:
    return variables.in_ci() and not mode.frozen and variables.flag("locked") is None
