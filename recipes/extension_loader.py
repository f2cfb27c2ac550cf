"""Loads a recipe of the kind `torch`: an ordinary pybind11 or `TORCH_LIBRARY` extension."""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import re
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any, Mapping

import torch

from . import native_loader


@functools.lru_cache(maxsize=None)
def load(recipe: str) -> ModuleType:
    """Register the extension's operators, and return its module; an empty one if it has none."""
    build = native_loader.description(recipe)
    if problem := _mismatch(build):
        raise ImportError(
            f"`{recipe}` is a torch extension that was built for {problem}: lock this torch with "
            f"`toolpin init --torch {torch.__version__}` and build it again"
        )
    if build["device"] == "cuda":
        # Asking now would start CUDA at import, which breaks processes that fork later.
        lazy_call: Any = torch.cuda._lazy_call
        lazy_call(functools.partial(_warn_if_no_code, recipe, build["toolchain"]["archs"]))
    path = native_loader.library_path(recipe)
    try:
        name = _module_name(path)
    except OSError as error:
        raise ImportError(f"`{recipe}` cannot be loaded: {error}") from error
    if name is None:
        load_library: Any = torch.ops.load_library
        load_library(str(path))
        return ModuleType(recipe)
    loader = importlib.machinery.ExtensionFileLoader(f"{__package__}.{recipe}.{name}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def exports(recipe: str) -> dict[str, Any]:
    """Return the extension's names, for the package of a recipe that has no `__init__.py`."""
    return {name: value for name, value in vars(load(recipe)).items() if not name.startswith("__")}


def _module_name(path: Path) -> str | None:
    """Find the name given to `PYBIND11_MODULE`, which existing sources often hard-code."""
    library = ctypes.CDLL(str(path))
    names = (name.decode() for name in re.findall(rb"PyInit_(\w+)\0", path.read_bytes()))
    return next((name for name in names if hasattr(library, f"PyInit_{name}")), None)


def _mismatch(build: Mapping[str, Any]) -> str | None:
    """Describe what the extension was built for, if the running torch or Python has another ABI."""
    built = build["toolchain"]
    running = re.findall(r"\d+", torch.__version__)[:3]
    if built["torch"].split(".")[:3] != running:
        return f"torch {built['torch']}, not {'.'.join(running)}"
    if built["python"].split(".")[:2] != [str(part) for part in sys.version_info[:2]]:
        return f"Python {built['python']}"
    needs, has = built["torch_cuda"], torch.version.cuda
    if build["device"] == "cuda" and (has or "").split(".")[0] != (needs or "").split(".")[0]:
        return f"a torch with CUDA {needs}, and this one has {has or 'none'}"
    if build["cxx11_abi"] != torch._C._GLIBCXX_USE_CXX11_ABI:
        return "a torch with the other C++ ABI"
    return None


def _warn_if_no_code(recipe: str, archs: list[str]) -> None:
    for index in range(torch.cuda.device_count()):
        capability = torch.cuda.get_device_capability(index)
        if not any(_runs_on(arch, capability) for arch in archs):
            advice = native_loader.no_code_advice(archs, capability)
            warnings.warn(f"`{recipe}` has no code for cuda:{index}. {advice}", stacklevel=1)


def _runs_on(arch: str, capability: tuple[int, int]) -> bool:
    built = tuple(map(int, re.findall(r"\d+", arch)))
    if "a" in arch:
        return built == capability
    return built <= capability and (built[0] == capability[0] or arch.endswith("+PTX"))
