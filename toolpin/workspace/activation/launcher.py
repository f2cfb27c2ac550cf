"""Leading a user's commands to the environment's launcher. toolpin's own builds have their own."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import toolpin
from toolpin.toolchain.paths import CUDA_TREE
from toolpin.workspace import layout
from toolpin.workspace.install_record import Installation

PYTHON_VARIABLE, CODE_VARIABLE = "TOOLPIN_LAUNCHER_PYTHON", "TOOLPIN_LAUNCHER_CODE"
"""Each user may have toolpin in another place. Without these, a stand-in is the plain compiler."""


def own_places() -> tuple[str, str]:
    """This toolpin's Python, and the folder that has its package."""
    return sys.executable, str(Path(toolpin.__file__).parents[1])


def programs(installed: Installation) -> list[str]:
    """The folders for `PATH`."""
    names = ["bin", *(["nvcc/bin"] if installed.toolchain.nvcc else [])]
    return [str(layout.launcher(installed.prefix) / name) for name in names]


def changes(variables: Mapping[str, str], installed: Installation) -> dict[str, str]:
    """A variable in which the manifest names another compiler stays as it is."""
    prefix, home = installed.prefix, layout.launcher(installed.prefix)
    if installed.attached:
        return {}
    stand_ins = {}
    for name in ("CC", "CXX"):
        program = os.path.basename(variables.get(name, ""))
        stand_ins[name] = prefix / "bin" / program, home / "bin" / program
    tree, cuda = prefix / CUDA_TREE, home / "cuda"
    if installed.toolchain.nvcc:
        stand_ins |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), (tree, cuda))
        stand_ins["CUDACXX"] = tree / "bin" / "nvcc", cuda / "bin" / "nvcc"
    changed = dict(zip((PYTHON_VARIABLE, CODE_VARIABLE), own_places(), strict=True))
    for name, (real, stand_in) in stand_ins.items():
        with suppress(OSError):
            if real.samefile(variables.get(name, "")) and stand_in.exists():
                changed[name] = str(stand_in)
    entries = variables["PATH"].split(os.pathsep)
    at = entries.index(own) if (own := str(prefix / "bin")) in entries else 0
    entries[at:at] = programs(installed)
    return changed | {"PATH": os.pathsep.join(entries)}
