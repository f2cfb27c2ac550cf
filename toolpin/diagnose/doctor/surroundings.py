"""What else a build or a load depends on: ninja, torch's cache, and the CUDA libraries in use."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from toolpin.activation.jit_locks import abandoned_locks
from toolpin.diagnose import causes
from toolpin.diagnose.doctor.interpreter import Python, Torch
from toolpin.diagnose.doctor.inventory import Installed
from toolpin.diagnose.doctor.loader import Loader, cudart_major
from toolpin.diagnose.doctor.runner import Runner, broke_down, words
from toolpin.toolchain.rules import Finding

_CUDA_LIBRARY = re.compile(r"lib(cudart|cublas|cudnn|cusparse|cusolver|nvJitLink)\w*\.so").match


def ninja(runner: Runner, python: Python) -> str | Finding:
    """Its version and path. torch runs the program, so the module alone does not do."""
    fix = causes.known()["ninja-missing"].fix
    if not (program := runner.which("ninja")):
        evidence, folder = "there is no `ninja` on `PATH`", os.path.dirname(python.executable)
        if os.path.exists(os.path.join(folder, "ninja")):
            evidence += f", although `{folder}` has one"
            fix = f"activate the environment, or run `export PATH={shlex.quote(folder)}:$PATH`"
        return Finding("ninja-missing", "error", evidence, fix)
    answer = runner.tool(program, "--version")
    if answer.hung:
        return broke_down(f"`{program} --version`", answer)
    if not answer.ok:
        evidence = f"`{program} --version` {answer.ending}{words(answer.output)}"
        return Finding(
            "ninja-missing", "error", evidence, "run `pip install --force-reinstall ninja`"
        )
    return f"{answer.output.strip()[:40]} (`{program}`)"


def with_own_nvcc(finding: Finding, python: Python) -> Finding:
    """Often the right toolkit is installed, and the environment is only not active."""
    folder = os.path.join(python.prefix, "bin")
    if (
        finding.cause in ("cuda-toolkit-missing", "cuda-version-mismatch")
        and os.path.exists(os.path.join(folder, "nvcc"))
        and folder not in python.variables.get("PATH", "").split(os.pathsep)
    ):
        first = "this environment has an nvcc of its own: activate it, and unset `CUDA_HOME`"
        return replace(finding, fix=f"{first}\nor {finding.fix}")
    return finding


def stale_locks(torch: Torch) -> Iterator[Finding]:
    for lock in abandoned_locks(Path(torch.cache), torch.version) if torch.cache else ():
        yield Finding(
            "jit-lock-stale",
            "error",
            f"no process here holds `{lock}`, so loading `{lock.parent.name}` waits for ever",
            f"run `rm {shlex.quote(str(lock))}`, unless another machine is building there now",
        )


def cuda_runtimes(torch: Torch, loader: Loader, files: list[Installed]) -> Iterator[Finding]:
    """Judged by what `import torch` has loaded: a toolkit that is merely present is harmless."""
    runtimes = {cudart_major(one.soname or one.path): one.path for one in loader.loaded}
    runtimes.pop(None, None)
    if len(runtimes) > 1:
        paths = "".join(f"\n  {path}" for path in runtimes.values())
        yield Finding(
            "cuda-runtime-conflict",
            "warning",
            f"`import torch` loads the runtimes of {len(runtimes)} CUDA majors{paths}",
            f"keep only that of CUDA {torch.cuda}: check `LD_PRELOAD` and `LD_LIBRARY_PATH`",
        )
    # The wheels that torch depends on, or the conda prefix into which its libraries link.
    own = {os.path.basename(f.name): f.library.path for f in files if f.top == "nvidia"}
    home = Path(torch.folder, "lib", "libc10.so").resolve().parent
    for library in loader.loaded:
        name = library.soname or ""
        if not _CUDA_LIBRARY(name) or not os.path.exists(mine := own.get(name, str(home / name))):
            continue
        if not _is_alike(mine, Path(library.path), torch):
            yield Finding(
                "cuda-runtime-conflict",
                "warning",
                f"torch came with `{mine}`, but loads `{library.path}` in its place",
                "take that folder off `LD_LIBRARY_PATH` and `LD_PRELOAD`, so that torch loads the "
                "libraries that it came with",
            )
            return


def _is_alike(mine: str, other: Path, torch: Torch) -> bool:
    """A copy does no harm, nor does a toolkit of torch's own CUDA. cuDNN is not part of that."""
    if "cudnn" not in other.name and any(other.parent.glob(f"libcudart.so.{torch.cuda}.*")):
        return True
    return other.is_file() and other.stat().st_size == os.path.getsize(mine)
