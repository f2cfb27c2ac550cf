"""An executable that starts an environment's Python with the whole activation, from any folder."""

import hashlib
import os
import re
import shlex
from pathlib import Path

from toolpin import files, folders
from toolpin.documents.manifest import local_gpus
from toolpin.workspace import layout
from toolpin.workspace.activation.variables import own_command
from toolpin.workspace.model import Workspace

_SCRIPT = """\
#!/bin/sh
# Written by toolpin. It installs the lock if that has changed, and then starts Python.
{defaults}exec {run} /bin/sh -c 'cd -- "$0" && exec python "$@"' "$PWD" "$@"
"""


def name_of(workspace: Workspace, environment: str) -> str:
    """It tells this environment from all others of the user's."""
    folder = re.sub(r"[^a-z0-9]+", "-", workspace.root.name.lower()).strip("-")[:40]
    digest = hashlib.sha256(os.fsencode(workspace.root)).hexdigest()[:8]
    return "-".join(filter(None, [folder, environment, digest]))


def folder(workspace: Workspace, environment: str) -> Path:
    """Outside the workspace, so that an editor's setting outlives `.pixi`."""
    return folders.data_home() / "toolpin" / "interpreters" / name_of(workspace, environment)


def written(workspace: Workspace, environment: str) -> Path | None:
    """`None` if neither the home nor the workspace can be written."""
    # An editor does not get the variables of the shell in which this was asked for.
    names = (local_gpus.VARIABLE, *_PLACES)
    values = {name: os.environ[name] for name in names if os.environ.get(name)}
    defaults = "".join(
        f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(value)}\n'
        for name, value in values.items()
    )
    run = [*own_command(), "-C", str(workspace.root), "run", "-e", environment]
    script = _SCRIPT.format(defaults=defaults, run=shlex.join(run))
    try:
        files.write(path := folder(workspace, environment) / "bin" / "python", script, mode=0o755)
    except OSError:
        try:
            own = layout.own_folder(workspace.root) / "toolpin" / "interpreters" / environment
            files.write(path := own / "bin" / "python", script, mode=0o755)
        except OSError:
            return None
    return path


_PLACES = (
    *("PIXI_CACHE_DIR", "TOOLPIN_CACHE_DIR", "XDG_CACHE_HOME"),
    *("TOOLPIN_PIXI", "TOOLPIN_ATTACH", "TOOLPIN_NVCC_FROM"),
)
