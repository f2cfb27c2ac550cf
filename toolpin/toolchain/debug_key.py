"""Debug builds count as those of another toolchain, so nothing mistakes them for normal ones."""

import hashlib
import os

VARIABLE = "TOOLPIN_TOOLCHAIN_KEY"
"""Inside an environment, it has the key that builds are for."""
_MARK = "-debug-"


def of(key: str, prefix: os.PathLike[str]) -> str:
    """Debug information names paths, so it serves only the environment that has built it."""
    return key + _MARK + hashlib.sha256(os.fsencode(prefix)).hexdigest()[:8]


def is_one(key: str) -> bool:
    return _MARK in key


def normal(key: str) -> str:
    return key.partition(_MARK)[0]
