"""Locking the compilers for an environment that the user already has."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from toolpin.documents.lockfile.model import Lock
from toolpin.documents.manifest import tool_table
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import DEFAULT, DEFAULT_CHANNEL, Manifest
from toolpin.errors import ToolpinError, UsageError
from toolpin.lock.choose import choice
from toolpin.lock.choose.target_defaults import with_defaults
from toolpin.lock.solve import solve
from toolpin.system import detect, interpreter
from toolpin.system.interpreter import Observed
from toolpin.toolchain.request import CUDA_ONLY, OF_TORCH, Request
from toolpin.workspace.model import Workspace


def as_stored(text: str, root: Path) -> str:
    """An `--attach` as the manifest keeps it. Inside the workspace, it is a relative path."""
    python = Path(interpreter.require_named(text, "--attach"))
    top = python.parent.parent
    is_whole = any((top / name).exists() for name in ("pyvenv.cfg", "conda-meta"))
    place = Path(os.path.realpath(top)) if is_whole else python
    return f"./{place.relative_to(root)}" if place.is_relative_to(root) else str(place)


def request(manifest: Manifest, environment: str, flags: Request, observed: Observed) -> Request:
    """The whole request: `flags`, what the environment decides, the stored one, and the host."""
    for name in (*OF_TORCH, "platform"):
        if getattr(flags, name):
            raise UsageError(
                f"`--{name.replace('_', '-')}` does not apply to an attached environment",
                hint="leave it out; `--torch-from` without `--attach` makes a whole environment",
            )
    if flags.cpu and observed.cuda:
        raise UsageError(
            f"torch {observed.torch} has CUDA, so its builder would look for nvcc",
            hint="leave `--cpu` out",
        )
    if not observed.cuda and any(getattr(flags, name) for name in CUDA_ONLY):
        raise ToolpinError(
            f"torch {observed.torch} has no CUDA, and compilers do not change that",
            hint=f"install a CUDA build of torch for `{observed.executable}`",
        )
    is_old = environment in tool_table.owners(manifest)
    stored = tool_table.request(manifest, environment) if is_old else Request()
    asked = replace(flags, cpu=not observed.cuda, platform=(detect.conda_platform(),))
    earlier = stored.without("cpu")
    return with_defaults(asked.over(earlier), manifest, environment, not is_old or stored.cpu)


def locked(
    workspace: Workspace,
    environment: str,
    whole: Request,
    observed: Observed,
    channels: Sequence[str],
) -> tuple[Draft, Lock]:
    """The manifest and its lock. Compilers stay as they are while they fit as well as any."""
    saved, draft = workspace.manifest, Draft(workspace.manifest)
    if channels or not draft.channels(DEFAULT):
        draft.extend([draft.workspace_key, "channels"], channels or [DEFAULT_CHANNEL], front=True)
    held = {}
    if environment in tool_table.owners(saved) and not whole.cuda and not whole.gcc:
        table = saved.table(saved.data, *tool_table.keys_of(environment), tool_table.ATTACHED_KEY)
        if table == observed.record.to_table():
            held = choice.locked_toolchains(saved, workspace.lock, environment)
    choice.note_attached(draft, environment, whole.attach or "", observed.record)
    choice.pin(workspace, draft, environment, whole, held)
    return draft, solve(workspace, draft)
