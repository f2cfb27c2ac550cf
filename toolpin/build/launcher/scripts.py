"""Putting the launcher in front of an environment's compilers."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import toolpin
from toolpin import files, folders
from toolpin.build.launcher.settings import Settings
from toolpin.system import process

_START = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from toolpin.build.launcher.{} import {} as main; sys.exit(main(*sys.argv[1:]))"
)


def install(folder: Path, variables: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Write the stand-ins into `folder`. Returns the variables that lead a build to them."""
    changed, compilers = {}, {}
    for name in ("CC", "CXX"):
        # A value with arguments is the user's own wrapper, and stays.
        if real := shutil.which(variables.get(name, ""), path=variables["PATH"]):
            changed[name] = str(folder / "bin" / os.path.basename(real))
            compilers[changed[name]] = real
    if home := variables.get("CUDA_PATH") and variables.get("CUDA_HOME"):
        own = _cuda_home(Path(home), folder / "cuda")
        compilers[nvcc := str(own / "bin" / "nvcc")] = os.path.join(home, "bin", "nvcc")
        (folder / "nvcc" / "bin").mkdir(parents=True, exist_ok=True)
        for name in ("include", "lib64", "bin/nvcc"):
            files.link(folder / "nvcc" / name, own / name)
        changed |= {"CUDA_HOME": str(own), "CUDA_PATH": str(own), "CUDACXX": nvcc}
        changed["PATH"] = os.pathsep.join([str(folder / "nvcc" / "bin"), variables["PATH"]])
    settings_file, marker = str(folder / "launcher.json"), str(folder / "under-ccache")
    for path in compilers:
        _write_script(path, _START.format("main", "main"), settings_file, path)
    _write_script(marker, _START.format("search", "compile_and_mark"), settings.prefix)
    settings = replace(settings, compilers=compilers, marker=marker)
    files.write(Path(settings_file), json.dumps(asdict(settings)))
    return changed


def _write_script(path: str, code: str, *arguments: str) -> None:
    start = [sys.executable, "-I", "-S", "-c", code, str(Path(toolpin.__file__).parents[1])]
    script = f'#!/bin/sh\nexec {shlex.join([*start, *arguments])} "$@"\n'
    files.write(Path(path), os.fsencode(script), mode=0o755)


def _cuda_home(real: Path, own: Path) -> Path:
    """Links to all of the toolkit but nvcc."""
    (own / "bin").mkdir(parents=True, exist_ok=True)
    for entry in (*real.iterdir(), *(real / "bin").iterdir()):
        if (name := entry.relative_to(real)) not in (Path("bin"), Path("bin", "nvcc")):
            files.link(own / name, entry)
    return own


def ccache_variables(
    variables: Mapping[str, str], toolchain_key: str, base: str, *, anew: bool
) -> dict[str, str]:
    """Settings under which a compile is found again in another workspace and on another machine."""
    ours = {
        "CCACHE_BASEDIR": base,
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_COMPILERCHECK": f"string:{toolchain_key}",
        # nvcc's preprocessor shows only the device's side of a file, so it cannot tell an edit.
        "CCACHE_DEPEND": "1",
        # A package's file gets a new `ctime` whenever another environment links to it.
        "CCACHE_SLOPPINESS": "locale,include_file_ctime",
        **({"CCACHE_RECACHE": "1"} if anew else {}),
    }
    return ours | {"CCACHE_DIR": variables.get("CCACHE_DIR", str(folders.cache() / "ccache"))}


def also_in(folder: Path, ccache: str, variables: Mapping[str, str], cwd: Path) -> dict[str, str]:
    """Settings under which ccache also reads and fills `folder`, ahead of the user's storage."""
    command = [ccache, "--get-config", "remote_storage"]
    theirs = process.capture(command, env=variables, cwd=cwd).stdout
    storage = f"{folder.as_uri()} {os.fsdecode(theirs)}".strip()
    return {"CCACHE_REMOTE_STORAGE": storage, "CCACHE_RESHARE": "1"}
