"""The package that `toolpin build` puts into an environment. It goes with its toolchain."""

import shutil
from pathlib import Path

NAME = "toolpin_kernels"
KEY_FILE = ".key"
"""In the package: the key of the toolchain that built it. One installed from a wheel has none."""


def remove_if_stale(package: Path, key: str) -> bool:
    stamp = package / KEY_FILE
    is_stale = stamp.is_file() and stamp.read_bytes() != key.encode()
    if is_stale:
        shutil.rmtree(package)
    return is_stale
