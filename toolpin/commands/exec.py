"""The compilers of `toolpin exec`: an attached workspace in the cache, made at first use."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from toolpin import console, folders
from toolpin.build import startup
from toolpin.commands.ensure import ensure
from toolpin.documents.manifest import local_gpus, tool_table
from toolpin.documents.manifest.model import DEFAULT, Manifest
from toolpin.errors import ToolpinError, UsageError
from toolpin.lock.choose import attach, choice
from toolpin.lock.commit import commit
from toolpin.system import interpreter
from toolpin.system.interpreter import Observed
from toolpin.toolchain import rules
from toolpin.toolchain.arch import parse_archs
from toolpin.toolchain.model import Target, Toolchain
from toolpin.toolchain.request import Request
from toolpin.variables import flag_name
from toolpin.workspace.environment import Environment
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace

GPU_FILES = (Path("/dev/nvidiactl"), Path("/dev/nvidia0"))
"""They are made anew when the driver or a GPU has changed."""


def environment(
    python: str, flags: Request, channels: Sequence[str], *, offline: bool
) -> Environment:
    """Activated compilers for the torch of `python`."""
    observed, home = interpreter.observe(python), folders.for_exec()
    flags = replace(_with_exported_archs(flags, observed), attach=observed.executable)
    with console.held_back() as detected:
        request = attach.request(Manifest.new(home), DEFAULT, flags, observed)
    same = replace(request, gpu=(), arch=request.archs)  # However the GPUs were named.
    digest = hashlib.sha256(repr([same, observed.record, channels]).encode()).hexdigest()[:16]
    workspace = Workspace(home / digest / "pixi.toml")
    mode = LockMode(frozen=True, offline=offline).with_variables()
    if not workspace.lock_path.exists():
        if mode.offline:
            raise ToolpinError(
                f"the cache has no compilers for `{python}` and this target",
                hint=f"run the command once without `{flag_name('offline')}`",
            )
        console.release(*detected)
        _lock(workspace, request, observed, channels)
    active = ensure(workspace, DEFAULT, mode)
    # The command must not take that workspace for its own.
    names = {name for name in (*active.variables, *os.environ) if name.startswith("PIXI_")}
    inside = {k: v for k, v in active.variables.items() if k not in (*names, "PYTHONPATH")}
    outer = {k: v for k, v in os.environ.items() if k in (*names, "PYTHONPATH")}
    return replace(active, variables=inside | outer | startup.variables(outer))


def _with_exported_archs(flags: Request, observed: Observed) -> Request:
    """`TOOLPIN_GPU` stands for `--arch`. So does torch's variable, if torch accepts it."""
    if observed.cuda and not flags.gpu and not flags.arch:
        flags = replace(flags, arch=local_gpus.archs())
    listed = os.environ.get(tool_table.ARCH_VARIABLE, "").strip()
    if not observed.cuda or flags.gpu or flags.arch or listed in ("", "native"):
        return flags
    with suppress(UsageError):
        asked = observed.record.inside(Toolchain(nvcc=observed.cuda, archs=parse_archs([listed])))
        if not rules.errors(asked, Target()):
            return replace(flags, arch=asked.archs)
    console.note(f"ignoring `{tool_table.ARCH_VARIABLE}={listed}`: this torch cannot build for it")
    return flags


def _lock(
    workspace: Workspace, request: Request, observed: Observed, channels: Sequence[str]
) -> None:
    with workspace.installing():  # The ranks of a job all start at once.
        if workspace.lock_path.exists():
            return
        workspace.manifest_path.unlink(missing_ok=True)  # That of a command that was killed.
        draft, lock = attach.locked(workspace, DEFAULT, request, observed, channels)
        commit(workspace, draft, lock)
    [toolchain] = choice.locked_toolchains(draft, lock, DEFAULT).values()
    console.say(f"For `{observed.executable}`: {toolchain.headline}")
    if toolchain.nvcc and not request.gpu and not request.arch:
        console.note("no GPU was found or named, so the default target is Ampere, Ada and Hopper")
        console.hint("name yours with `--gpu` before the command")
