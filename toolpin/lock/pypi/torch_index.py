"""The wheels that only PyTorch's own index has, such as `+cu118` and `+cpu`."""

import os

from toolpin.errors import ToolpinError
from toolpin.lock.pypi import wheel_tags
from toolpin.lock.pypi.project import Project
from toolpin.toolchain.model import ARM
from toolpin.toolchain.pypi import torch_wheels
from toolpin.toolchain.request import Request
from toolpin.tools.uv.messages import UvError

VARIABLE = "TOOLPIN_TORCH_INDEX"


class NotOnIndex(ToolpinError):
    """PyTorch's index lacks a wheel, or cannot be reached."""


def pin(project: Project, request: Request, name: str, version: str, python: str) -> dict[str, str]:
    """The manifest's entry for the release `version`, such as `2.0.1+cu118`.

    Workaround: pixi calls a lock out of date when one feature names a package's `index` and another
    requires that package. So the entry is the wheel's URL. No fix is known.
    """
    base = request.torch_index or os.environ.get(VARIABLE) or torch_wheels.index()
    public, _, tag = version.partition("+")
    index = f"{base.rstrip('/')}/{tag}"
    # Before torch 2.10, only the folder tells which build a companion for Arm is for.
    wanted = public if name != "torch" and project.platform == ARM else version
    try:
        release = project.newest(f"{name}=={wanted}", python, index)
    except UvError as error:
        problem = f"has no `{name} {version}` for Python {python}"
        raise NotOnIndex(
            f"`{index}` {'cannot be reached' if error.is_network else problem}",
            hint=f"check your network, or name a mirror of PyTorch's index with `{VARIABLE}`",
        ) from error
    wheel = wheel_tags.best(release.wheels, python, project.platform, project.glibc)
    digest = wheel.hashes.get("sha256")
    return {"url": wheel.location + (f"#sha256={digest}" if digest else "")}
