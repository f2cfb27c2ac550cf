"""The GPUs that a build sees: one for each of the toolchain's architectures, the oldest first.

All that is told of them follows from the toolchain, which is in a wheel's key.
"""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from toolpin import files
from toolpin.build import startup
from toolpin.build.startup import _toolpin_smi
from toolpin.build.startup._toolpin_gpu import VARIABLE
from toolpin.documents.manifest.known_packages import Extension
from toolpin.errors import ToolpinError
from toolpin.toolchain import facts
from toolpin.toolchain.arch import Arch
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.versions import minor


def for_build(
    folder: Path, toolchain: Toolchain, entry: Extension, around: Mapping[str, str]
) -> dict[str, str]:
    """The variables for a build that toolpin starts. `nvidia-smi` is written into `folder`."""
    if not entry.target_gpu:
        return {VARIABLE: ""}
    return startup.variables(around) | _written(folder, toolchain, waits=False)


def for_installers(folder: Path, toolchain: Toolchain) -> dict[str, str]:
    """The variables for any command. They act only in a Python that was started to build."""
    return startup.variables({}) | _written(folder, toolchain, waits=True)


@contextmanager
def unasked(around: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The variables for a script that runs without a toolchain. Raises if it ran `nvidia-smi`."""
    with tempfile.TemporaryDirectory(prefix="toolpin-") as folder:
        files.write(Path(folder, "nvidia-smi"), '#!/bin/sh\n: >"$0.asked"\nexit 1\n', mode=0o755)
        yield {**around, "PATH": os.pathsep.join([folder, around["PATH"]])}
        if Path(folder, "nvidia-smi.asked").exists():
            raise ToolpinError("its script asks for the GPU, which only a toolchain can tell")


def _written(folder: Path, toolchain: Toolchain, *, waits: bool) -> dict[str, str]:
    capabilities = sorted({arch.capability for arch in toolchain.archs if toolchain.nvcc})
    gpus = [_properties(Arch(*one)) for one in capabilities]
    cuda = facts.cuda(toolchain.nvcc) if toolchain.nvcc else None
    driver = {"driver": cuda.driver, "cuda": minor(toolchain.nvcc or "")} if cuda else {}
    command = [sys.executable, "-I", "-S", _toolpin_smi.__file__]
    script = (
        f'#!/bin/sh\nexec {shlex.join([*command, json.dumps({"gpus": gpus, **driver})])} "$@"\n'
    )
    files.write(folder / "nvidia-smi", os.fsencode(script), mode=0o755)
    return {VARIABLE: json.dumps({"waits": waits, "programs": str(folder), "gpus": gpus})}


def _properties(arch: Arch) -> dict[str, Any]:
    """By the names that `torch.cuda.get_device_properties` has for them."""
    gpu = facts.typical_gpu(arch)
    for_a_block = 48 if arch.major < 7 else gpu.shared_kib - (arch.major >= 8)
    return {
        "name": f"NVIDIA {gpu.name}",
        "major": arch.major,
        "minor": arch.minor,
        "uuid": f"00000000-0000-0000-0000-{arch.major:011}{arch.minor}",
        "total_memory": gpu.memory_gib << 30,
        "multi_processor_count": gpu.processors,
        "max_threads_per_multi_processor": gpu.threads,
        "max_threads_per_block": 1024,
        "regs_per_multiprocessor": 65536,
        "warp_size": 32,
        "shared_memory_per_block": 48 << 10,
        "shared_memory_per_block_optin": for_a_block << 10,
        "shared_memory_per_multiprocessor": gpu.shared_kib << 10,
        "L2_cache_size": gpu.cache_mib << 20,
        "is_integrated": 0,
        "is_multi_gpu_board": 0,
    }
