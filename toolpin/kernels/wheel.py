"""The `toolpin_kernels` wheel. The same files always give the same bytes."""

import platform
from pathlib import Path

from toolpin import __version__, files
from toolpin.extensions import wheel_file
from toolpin.install.built_kernels import NAME
from toolpin.kernels.package import Contents
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.versions import minor

_METADATA = f"""\
Metadata-Version: 2.1
Name: {NAME}
Version: {__version__}
Summary: Fused kernels built by toolpin; `python -m {NAME}.bench` checks and times them
Requires-Python: >=3.8
Requires-Dist: torch{{torch}}
"""
_WHEEL = """\
Wheel-Version: 1.0
Generator: toolpin
Root-Is-Purelib: false
Tag: {tag}
"""


def write_wheel(contents: Contents, folder: Path, bound_to: Toolchain | None = None) -> Path:
    """Write the package `contents` into `folder` as a wheel, and return its path."""
    python, torch = "py3-none", ">=2.0"
    if bound_to:
        series = "cp" + minor(bound_to.python or "").replace(".", "")
        abi = "cp" + bound_to.python_series.replace(".", "")
        # The wildcard admits conda's `.postN` releases.
        python, torch = f"{series}-{abi}", f"=={bound_to.torch}.*"
    tag = f"{python}-linux_{platform.machine()}"
    info = f"{NAME}-{__version__}.dist-info"
    entries = {f"{NAME}/{name}": contents[name] for name in sorted(contents)}
    entries[f"{info}/METADATA"] = _METADATA.format(torch=torch).encode()
    entries[f"{info}/WHEEL"] = _WHEEL.format(tag=tag).encode()
    files.make_folder(folder)
    wheel_file.write(path := folder / f"{NAME}-{__version__}-{tag}.whl", entries, compress=False)
    return path
