"""The surroundings in which a loader compiles all its files, and leaves nothing behind."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from toolpin import files, folders
from toolpin.build import target_gpu
from toolpin.build.first_use.ops import Op
from toolpin.workspace.environment import Environment

_SETTINGS = (".config", ".ccache", ".ssh")
_NINJA = """#!/bin/sh
case " $* " in *" -t"*) ;; *) {ninja} "$@" -t clean >/dev/null 2>&1 ;; esac
exec {ninja} "$@"
"""


def variables(environment: Environment, op: Op, folder: Path) -> dict[str, str]:
    """The user's activation, with the GPU of `environment` in view. `folder` is for one run."""
    given = dict(environment.for_users)
    given |= target_gpu.for_build(folder / "gpu", environment.toolchain, op.entry, given)
    given |= _empty_home(folder / "home", given)
    given["TORCH_EXTENSIONS_DIR"] = str(folder / "torch" / "extensions")
    # A loader may also have a folder of its own, in which all is up to date.
    given["MAKEFLAGS"] = f"{given.get('MAKEFLAGS', '')} --always-make"
    if ninja := shutil.which("ninja", path=given["PATH"]):
        script = _NINJA.format(ninja=shlex.quote(ninja))
        files.write(folder / "bin" / "ninja", os.fsencode(script), mode=0o755)
        given["PATH"] = os.pathsep.join([str(folder / "bin"), given["PATH"]])
    # A loader loads what it has built, which may be linked with the driver.
    cuda = environment.paths.cuda_home
    if cuda and op.entry.target_gpu and (stub := cuda / "lib64/stubs/libcuda.so").exists():
        files.link(folder / "gpu" / "libcuda.so.1", stub)
        searched = filter(None, (given.get("LD_LIBRARY_PATH"), str(folder / "gpu")))
        given["LD_LIBRARY_PATH"] = os.pathsep.join(searched)
    return given


def _empty_home(home: Path, given: Mapping[str, str]) -> dict[str, str]:
    """A home with links to the user's files. It lacks the hidden folders, where loaders build."""
    home.mkdir(parents=True)
    for path in Path.home().glob("*"):
        if not (path.name.startswith(".") and os.path.isdir(path)) or path.name in _SETTINGS:
            (home / path.name).symlink_to(path)
    # Models, which may bring the sources of their kernels, are not downloaded again.
    models = given.get("HF_HOME") or folders.cache_home() / "huggingface"
    return {"HOME": str(home), "TOOLPIN_CACHE_DIR": str(folders.cache()), "HF_HOME": str(models)}
