"""Making Python load the locked C++ runtime.

NVIDIA's wheels have a `RUNPATH`, which hides the prefix from the loader. So `import torch` would
load the system's libstdc++, and code from the locked g++ can need a newer one.
"""

from pathlib import Path

from toolpin import files
from toolpin.toolchain.model import WHEEL_TORCH, Toolchain
from toolpin.toolchain.paths import ToolchainPaths

NAME = "_toolpin_cxx_runtime.pth"
LINE = (
    "import os, sys, _ctypes; library = sys.base_prefix + '/lib/libstdc++.so.6'; "
    "os.path.exists(library) and _ctypes.dlopen(library)\n"
)


def load_at_start(prefix: Path, toolchain: Toolchain) -> None:
    hook = ToolchainPaths.in_prefix(prefix, toolchain).site_packages / NAME
    if toolchain.torch_from == WHEEL_TORCH:
        files.write(hook, LINE)
    else:
        hook.unlink(missing_ok=True)
