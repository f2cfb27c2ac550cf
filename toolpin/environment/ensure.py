"""Getting an environment ready to use: install it if needed, then activate it."""

import os
from pathlib import Path

from toolpin import console
from toolpin.activation import install_record
from toolpin.activation.environment import Environment
from toolpin.activation.install_record import Installation
from toolpin.activation.jit_locks import abandoned_locks
from toolpin.activation.variables import activate
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace


def ensure(
    workspace: Workspace, environment: str | None, mode: LockMode, *, force: bool = False
) -> Environment:
    """Install and activate. With `force`, pixi checks the prefix even if nothing seems changed."""
    name, mode = workspace.environment_name(environment), mode.with_variables()
    force = force and os.access(workspace.root, os.W_OK)

    def usable() -> Installation | None:
        found = None if force else install_record.load(workspace, name)
        return found if found and (found.lock_checked or mode.frozen) else None

    if not (installed := usable()):
        # Of many commands that start at once, one does the work and the others find it done.
        with workspace.installing():
            if not (installed := usable()):
                from toolpin.environment.sync import sync

                workspace.reload()
                installed = sync(workspace, name, mode)
    variables = activate(workspace.manifest_path, name, installed, os.environ)
    extensions = Path(variables["TORCH_EXTENSIONS_DIR"])
    for lock in abandoned_locks(extensions, installed.toolchain.torch):
        console.warn(
            f"loading the extension `{lock.parent.name}` will hang on the lock of a killed build; "
            f"unless another machine is building it now, remove `{lock}`"
        )
    return Environment(workspace, name, installed, variables)
