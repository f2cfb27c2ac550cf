"""Writing the cache entry from which `toolpin.run_cache` repeats an activation."""

import contextlib
import marshal
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from toolpin import files, run_cache
from toolpin.system import clean_env
from toolpin.toolchain.paths import CUDA_TREE
from toolpin.tools.pixi import config
from toolpin.workspace import install_record, jobs, layout
from toolpin.workspace.activation import variables
from toolpin.workspace.environment import Environment

_KEPT = 32
_READ_BY_TOOLPIN = re.compile(
    r"(TOOLPIN|PIXI|RATTLER|XDG|CONDA|BASH)_.*|(LD_LIBRARY_)?PATH|MAX_JOBS|CI|HOME"
    r"|SLURM_(MEM|CPUS|JOB_CPUS)_.*|LD_PRELOAD"
).fullmatch


def remember(
    environment: Environment, here: Path, options: list[str], found_by: Iterable[Path] | None = None
) -> None:
    """Cache the activation for a `run` in `here`, with `options` before its command.

    For an `exec`, `found_by` are the paths that have decided which Python and GPUs it is for.
    """
    installed, inside, around = environment.installation, environment.for_users, os.environ
    # The user's own code may read anything; the packages' scripts, the variables that they name.
    exports = " ".join(map("=".join, installed.exports))
    if installed.failed or installed.scripts or re.search(r"\$\(|`|\$\{?(RANDOM|PPID|\$)", exports):
        return
    workspace = environment.workspace
    with contextlib.suppress(OSError):  # A read-only workspace does without the cache.
        if found_by is None and not here.is_relative_to(workspace.root):
            return
        scripts = sorted(environment.prefix.glob("etc/conda/*.d/*"))
        texts = [
            exports,
            around.get("TOOLPIN_UNDO", ""),
            *(s.read_text("utf-8", "replace") for s in scripts),
        ]
        named = {*re.findall(r"\w+", " ".join(texts)), *(around.keys() - clean_env.scrub(around))}
        changes = {n: inside.get(n) for n in {*inside, *around} if inside.get(n) != around.get(n)}
        read = [n for n in around if n in named or n in changes or _READ_BY_TOOLPIN(n)]
        record = layout.install_record(workspace.root, environment.name)
        sources = (workspace.manifest_path, workspace.lock_path, record)
        watched = [
            *_places(environment, here, around),
            *scripts,
            *installed.watched,
            *(found_by or ()),
        ]
        context = run_cache.context(str(here), options)
        entry = {
            "context": context,
            "tasks": installed.tasks,
            "variables": {name: around[name] for name in read if name not in variables.SHELL_OWN},
            "contents": {str(path): run_cache.content(str(path)) for path in sources},
            "identities": {str(path): run_cache.identity(str(path)) for path in watched},
            "writable": {str(environment.state): os.access(environment.state, os.W_OK)},
            "changes": changes,
            "job": (str(jobs.lock_file(environment.prefix)), str(record)),
        }
        # Last, so that whatever changed while this command was starting is noticed.
        if install_record.load(workspace, environment.name) == installed:
            folder = (
                workspace.root / run_cache.FOLDER if found_by is None else run_cache.exec_folder()
            )
            path = Path(run_cache.entry_path(str(folder), context))
            files.write(path, marshal.dumps(entry), mode=0o600)
            for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
                old.unlink()


def _places(environment: Environment, here: Path, around: Mapping[str, str]) -> list[Path]:
    """What discovery, scrubbing and activation look at, whether or not it exists."""
    prefix, workspace = environment.prefix, environment.workspace
    folders = [one for one in (here, *here.parents) if one.is_relative_to(workspace.root)]
    programs, libraries = (around.get(name, "").split(":") for name in ("PATH", "LD_LIBRARY_PATH"))
    kept = environment.variables.get("LD_LIBRARY_PATH", "").split(":")
    return [
        *(folder / name for folder in folders for name in ("pixi.toml", "pyproject.toml")),
        *(Path(folder, "nvcc.profile") for folder in programs),
        *map(Path, filter(None, (*libraries, *kept))),
        *(prefix / name for name in ("conda-meta", "etc/conda", "var/toolpin/bin/toolpin")),
        *(layout.launcher(prefix) / name for name in ("launcher.json", "cuda")),
        prefix / CUDA_TREE,
        prefix / CUDA_TREE / "bin" / "nvcc",
        *prefix.glob("etc/conda/*.d"),
        Path(variables.__file__),
        *config.paths(workspace.root),
    ]
