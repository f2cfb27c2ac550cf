"""Writing the memo from which `toolpin.warm` repeats an activation."""

import contextlib
import marshal
import os
import re
from collections.abc import Mapping
from pathlib import Path

from toolpin import files, run_cache
from toolpin.activation import install_record, variables
from toolpin.activation.environment import Environment
from toolpin.host import clean_env
from toolpin.workspace import discovery, layout

_KEPT = 32
_READ_BY_TOOLPIN = re.compile(
    r"(TOOLPIN|PIXI|RATTLER|XDG|CONDA|BASH)_.*|(LD_LIBRARY_)?PATH|MAX_JOBS|CI|HOME"
).fullmatch


def remember(environment: Environment, options: list[str]) -> None:
    """`options` are the words between `run` and its command."""
    installed, inside, around = environment.installation, environment.variables, os.environ
    # The user's own code may read anything; the packages' scripts, the variables that they name.
    exports = " ".join(map("=".join, installed.exports)) if installed else ""
    if not installed or installed.scripts or re.search(r"\$\(|`|\$\{?(RANDOM|PPID|\$)", exports):
        return
    manifest = Path(inside[discovery.MANIFEST_VARIABLE])
    with contextlib.suppress(OSError):  # A read-only workspace takes the long way.
        if not Path.cwd().is_relative_to(environment.root):
            return
        scripts = sorted(environment.prefix.glob("etc/conda/*.d/*"))
        texts = [exports, around.get("TOOLPIN_UNDO", ""), *map(files.read_text, scripts)]
        named = {*re.findall(r"\w+", " ".join(texts)), *(around.keys() - clean_env.scrub(around))}
        changes = {n: inside.get(n) for n in {*inside, *around} if inside.get(n) != around.get(n)}
        read = [n for n in around if n in named or n in changes or _READ_BY_TOOLPIN(n)]
        stamp = layout.stamp(environment.root, environment.name)
        sources = (manifest, manifest.with_name("pixi.lock"), stamp)
        watched = [*_places(environment, around), *scripts]
        situation = run_cache.situation(options)
        memo = {
            "situation": situation,
            "tasks": installed.tasks,
            "variables": {name: around[name] for name in read if name not in variables.SHELL_OWN},
            "contents": {str(path): run_cache.content(str(path)) for path in sources},
            "identities": {str(path): run_cache.identity(str(path)) for path in watched},
            "writable": {str(environment.state): os.access(environment.state, os.W_OK)},
            "changes": changes,
        }
        # Last, so that whatever changed while this command was starting is noticed.
        if install_record.load(manifest, environment.name) == installed:
            path = Path(run_cache.memo_path(str(environment.root), situation))
            files.write(path, marshal.dumps(memo), mode=0o600)
            for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
                old.unlink()


def _places(environment: Environment, around: Mapping[str, str]) -> list[Path]:
    """What discovery, scrubbing and activation look at, whether or not it exists."""
    prefix, here = environment.prefix, Path.cwd()
    folders = [one for one in (here, *here.parents) if one.is_relative_to(environment.root)]
    programs, libraries = (around.get(name, "").split(":") for name in ("PATH", "LD_LIBRARY_PATH"))
    kept = environment.variables.get("LD_LIBRARY_PATH", "").split(":")
    return [
        *(folder / name for folder in folders for name in ("pixi.toml", "pyproject.toml")),
        *(Path(folder, "nvcc.profile") for folder in programs),
        *map(Path, filter(None, (*libraries, *kept))),
        *(prefix / name for name in ("conda-meta", "etc/conda", "var/toolpin/bin/toolpin")),
        prefix / layout.CUDA_TREE,
        *prefix.glob("etc/conda/*.d"),
        Path(variables.__file__),
    ]
