"""The distribution's libraries, such as zlib or libaio, for an attached environment's builds.

Their folders also have a C library, and may have CUDA. So the compilers get links to all the rest.
"""

import os
import re
from pathlib import Path

from toolpin.install import cuda_tree

_OWN = f"{os.uname().machine}-linux-gnu"
HEADERS = (Path("/usr/include"), Path("/usr/include", _OWN))
_LIBRARIES = (Path("/usr/lib", _OWN), Path("/usr/lib64"))
FOLDERS = (*HEADERS, *_LIBRARIES)
_OF_A_TOOLCHAIN = re.compile(
    r"(lib)?(cu(?!rl|rses|ps)|nv|npp|nccl|python|torch|c10|stdc\+\+|gcc|gomp)"
    r"|(c\+\+|crt|thrust|ATen|.*-linux-gnu\w*)$"
).match


def link(folder: Path, sysroot: Path) -> tuple[Path, Path]:
    """Make a folder of headers and one of libraries in `folder`."""
    taken = {
        path.name for one in ("usr/include", "usr/lib", "lib") for path in sysroot.glob(f"{one}/*")
    }

    def others(folders: tuple[Path, ...], pattern: str) -> cuda_tree.Links:
        return {
            name: entry
            for name, entry in cuda_tree.joined(folders).items()
            if re.fullmatch(pattern, name) and name not in taken and not _OF_A_TOOLCHAIN(name)
        }

    links: cuda_tree.Links = {
        "include": others(HEADERS, ".*"),
        "lib": others(_LIBRARIES, r"lib.*\.(so|a)"),
    }
    cuda_tree.replace(folder, links)
    return folder / "include", folder / "lib"
