"""A CUDA toolkit that is installed on this machine, for `--nvcc-from DIR`."""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from toolpin.errors import ToolpinError
from toolpin.system import process
from toolpin.toolchain.versions import major, minor

VARIABLE = "TOOLPIN_NVCC_FROM"
"""Names this machine's toolkit, in place of the folder in the manifest."""
_PARTS = ("bin/nvcc", "include/cuda_runtime.h", "nvvm")


def folder_here(recorded: str) -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get(VARIABLE) or recorded))


def version_in(output: str) -> str | None:
    """The version in what `nvcc --version` prints."""
    found = re.search(r"release (\d+\.\d+)(?:, V(\d[\d.]*\d))?", output)
    return (found[2] or found[1]) if found else None


def version(folder: str, hint: str = "name the folder that `CUDA_HOME` would name") -> str:
    """The version of the nvcc in `folder`, which must be a whole toolkit."""
    if not re.fullmatch(r"[\w./+@-]+", folder):
        raise ToolpinError(
            f"nvcc does not work in `{folder}`: the path has a space or a special character",
            hint="make a symbolic link with a plain path to it, and name that",
        )
    if lacking := [part for part in _PARTS if not Path(folder, part).exists()]:
        raise ToolpinError(f"`{folder}` is not a CUDA toolkit: it has no `{lacking[0]}`", hint=hint)
    answer = process.run([Path(folder, "bin", "nvcc"), "--version"], seconds=60)
    if not (found := version_in(answer.output)):
        raise ToolpinError(f"`{folder}/bin/nvcc --version` {answer.ending}", hint=hint)
    return found


def require(recorded: str, nvcc: str) -> str:
    """This machine's folder for a toolchain's toolkit, once it is known to have that nvcc."""
    folder, other = folder_here(recorded), find(major(nvcc))
    hint = f"set `{VARIABLE}` to the folder of a CUDA {minor(nvcc)} toolkit on this machine"
    if other and minor(other[1]) == minor(nvcc):
        hint = f"`export {VARIABLE}={other[0]}` names this machine's CUDA {minor(nvcc)}"
    if minor(found := version(folder, hint)) != minor(nvcc):
        message = f"`{folder}` has nvcc {found}, and the toolchain was locked with nvcc {nvcc}"
        raise ToolpinError(message, hint=hint)
    return folder


def find(cuda_major: int) -> tuple[str, str] | None:
    """The folder and nvcc version of a toolkit of that major, in one of the usual places."""
    named = map(os.environ.get, (VARIABLE, "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"))
    installed = sorted(glob.glob(f"/usr/local/cuda-{cuda_major}.*"), reverse=True)
    for folder in dict.fromkeys(filter(None, (*named, *installed))):
        with suppress(ToolpinError):
            if os.path.isabs(folder) and major(found := version(folder)) == cuda_major:
                return folder, found
    return None
