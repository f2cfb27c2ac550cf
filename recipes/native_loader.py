"""Loads a recipe's shared library and turns its error codes into exceptions."""

from __future__ import annotations

import ctypes
import functools
import json
from pathlib import Path
from typing import Any

# Importing torch before any library is loaded makes its OpenMP runtime the one they bind to.
import torch

TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
if TORCH_VERSION < (2, 0):
    raise ImportError(
        f"toolpin_kernels needs torch 2.0 or later, and this is torch {torch.__version__}"
    )

# Mirrors Dtype in _include/toolpin/api.h.
DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}

# Values of cudaError_t: an insufficient driver, a call or PTX that is too new for the driver.
_OLD_DRIVER = (35, 36, 222)
# An invalid device function, no kernel image for the device.
_NO_CODE = (98, 209)


class KernelError(RuntimeError):
    """A kernel could not be launched."""


class Library:
    """The built library of one recipe."""

    def __init__(self, recipe: str) -> None:
        self.recipe = recipe
        self.path = library_path(recipe)
        try:
            self._handle = ctypes.CDLL(str(self.path))
        except OSError as error:
            raise ImportError(
                f"`{recipe}` cannot be loaded on this machine ({error}): "
                f"run `toolpin build {recipe}` here"
            ) from error

    def function(self, name: str, result: Any, *arguments: Any, hold_gil: bool = False) -> Any:
        """Return the exported function `name`, given its signature as ctypes types."""
        prototype = ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE
        return prototype(result, *arguments)((name, self._handle))

    def check(self, code: int, device: torch.device) -> None:
        """Raise unless `code`, the `cudaError_t` that an entry point returned, is success."""
        if code == 0:
            return
        describe = self.function("toolpin_error_string", ctypes.c_char_p, ctypes.c_int)
        message = f"`{self.recipe}` failed on {device}: {describe(code).decode()}"
        if code in _NO_CODE:
            archs = description(self.recipe)["toolchain"]["archs"]
            message += f". {no_code_advice(archs, torch.cuda.get_device_capability(device))}"
        elif code in _OLD_DRIVER:
            nvcc = description(self.recipe)["toolchain"]["nvcc"]
            message += (
                f". It was built with nvcc {nvcc}, which is too new for this "
                "driver: run `toolpin init --driver VERSION` with the version that `nvidia-smi` "
                "shows, and build again"
            )
        raise KernelError(message)


def library_path(recipe: str) -> Path:
    path = Path(__file__).parent / recipe / f"lib{recipe}.so"
    if not path.exists():
        raise ImportError(f"`{recipe}` is not built: run `toolpin build {recipe}`")
    return path


def description(recipe: str) -> Any:
    """The recipe's `build.json`: its device, and the toolchain that built it."""
    return json.loads(library_path(recipe).with_name("build.json").read_text())


def no_code_advice(archs: list[str], capability: tuple[int, int]) -> str:
    arch = "{}.{}".format(*capability)
    return (
        f"It was built for {', '.join(archs)} and this GPU is {arch}: run "
        f"`toolpin init --arch {arch}` and build again"
    )


@functools.lru_cache(maxsize=None)
def load(recipe: str) -> Library:
    """Return the library of `recipe`, loading it on first use."""
    return Library(recipe)
