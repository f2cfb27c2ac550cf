"""The way into an environment: find the workspace, install on demand, activate."""

import os
from pathlib import Path

from toolpin import console
from toolpin.activation import install_record
from toolpin.activation.environment import Environment
from toolpin.activation.install_record import Installation
from toolpin.activation.jit_locks import abandoned_locks
from toolpin.activation.variables import activate
from toolpin.toolchain.arch import parse_archs
from toolpin.toolchain.model import Toolchain
from toolpin.workspace import discovery, layout
from toolpin.workspace.lock_mode import Selection


def prepare(selection: Selection, *, force: bool = False) -> Environment:
    """With `force`, pixi compares the prefix with the lock even if nothing seems changed."""
    manifest = discovery.find_manifest()
    name = discovery.environment_name(manifest, selection.environment)
    selection = selection.with_variables()
    force = force and os.access(manifest.parent, os.W_OK)

    def usable() -> Installation | None:
        found = None if force else install_record.load(manifest, name)
        return found if found and (found.lock_checked or selection.frozen) else None

    if not (installed := usable()):
        # Of many commands that start at once, one does the work and the others find it done.
        with layout.install_lock(manifest.parent):
            if not (installed := usable()):
                from toolpin.install.sync import refresh

                installed = refresh(manifest, name, selection)
    prefix = Path(installed.prefix)
    variables = activate(manifest, name, installed, os.environ)
    extensions = Path(variables["TORCH_EXTENSIONS_DIR"])
    for lock in abandoned_locks(extensions, installed.toolchain["torch"] or ""):
        console.warn(
            f"loading the extension `{lock.parent.name}` will hang on the lock of a killed build; "
            f"unless another machine is building it now, remove `{lock}`"
        )
    return Environment(
        root=manifest.parent,
        name=name,
        prefix=prefix,
        state=layout.state(prefix),
        toolchain=Toolchain(**installed.toolchain, archs=parse_archs(installed.archs)),  # type: ignore[arg-type]
        key=installed.key,
        variables=variables,
        installation=installed,
    )
