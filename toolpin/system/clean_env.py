"""Taking out of the outer environment whatever could leak into a build."""

import fnmatch
import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping

from toolpin import files, folders

_DROPPED = """
    CC CXX CPP AR AS LD NM RANLIB STRIP GCC GXX LDSHARED LDCXXSHARED COMPILER_PATH GCC_EXEC_PREFIX
    CFLAGS CXXFLAGS CPPFLAGS LDFLAGS LDFLAGS_LD DEBUG_C*FLAGS CUDAFLAGS
    CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH PKG_CONFIG_PATH
    CUDA_HOME CUDA_PATH CUDA_ROOT CUDA_DIR CUDA_INC_PATH CUDA_BIN_PATH CUDA_LIB_PATH
    CUDA_TOOLKIT_ROOT* CUDAToolkit_ROOT CUDA_NVCC_EXECUTABLE CUDACXX CUDAHOSTCXX CUDAARCHS
    NVCC NVCC_CCBIN NVCC_PREPEND_FLAGS* NVCC_APPEND_FLAGS* PYTORCH_NVCC TRITON_PTXAS_PATH
    CUDNN_HOME CUDNN_PATH CUDNN_ROOT* CUDNN_INCLUDE_* CUDNN_LIB*
    TORCH_CUDA_ARCH_LIST CF_TORCH_CUDA_ARCH_LIST* TORCH_EXTENSIONS_DIR Torch_DIR Torch_ROOT
    CMAKE_ARGS CMAKE_PREFIX_PATH CMAKE_INCLUDE_PATH CMAKE_LIBRARY_PATH CMAKE_TOOLCHAIN_FILE
    MESON_ARGS _PYTHON_SYSCONFIGDATA_NAME _CONDA_PYTHON_SYSCONFIGDATA_NAME*
    CONDA_BACKUP_* CONDA_BUILD CONDA_BUILD_SYSROOT
    PIXI_PROJECT_* PIXI_ENVIRONMENT_* PIXI_IN_SHELL PIXI_PROMPT TOOLPIN_CUDA_TREE
    TOOLPIN_CUDA_HOME TOOLPIN_TOOLCHAIN_KEY TOOLPIN_TASK_ACTIVATION TOOLPIN_UNDO TOOLPIN_LAUNCHER_*
"""
_OF_PYTHON = """
    PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONNOUSERSITE
    PIP_USER PIP_TARGET PIP_PREFIX PIP_PYTHON UV_PYTHON VIRTUAL_ENV VIRTUAL_ENV_PROMPT
    CONDA_PREFIX CONDA_PREFIX_* CONDA_DEFAULT_ENV CONDA_SHLVL CONDA_PROMPT_MODIFIER CONDA_STACKED_*
"""
_IS_DROPPED, _IS_OF_PYTHON = (
    re.compile("|".join(map(fnmatch.translate, names.split()))).match
    for names in (_DROPPED + _OF_PYTHON, f"{_OF_PYTHON} LD_LIBRARY_PATH")
)
ATTACHED = "var/toolpin/attached"
"""In a prefix: the launcher and the programs for an attached environment."""
_IS_FOREIGN = re.compile(
    r"lib(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|nvrtc|nvJitLink|torch|c10"
    r"|stdc\+\+|python3)[\w.-]*\.so"
).match
_IS_DRIVER = re.compile(r"lib(cuda\.so|cudadebugger|nvidia-|nvcuvid|nvoptix|dxcore)").match


def scrub(variables: Mapping[str, str]) -> dict[str, str]:
    """`variables` without other toolchains, Pythons and environments. The rest stays."""
    clean = {name: value for name, value in variables.items() if not _IS_DROPPED(name)}
    for name, (before, after) in _undo_of(variables).items():
        if name in clean and _mark(clean[name]) == after:
            del clean[name]
            clean |= {} if before is None else {name: before}
    active = [
        os.path.normpath(value)
        for name, value in variables.items()
        if re.fullmatch(r"VIRTUAL_ENV|CONDA_PREFIX(_\d+)?", name)
        and os.path.normpath(value) not in (".", "/", "/usr", "/usr/local")
    ]

    def entries(name: str) -> list[str]:
        found = filter(None, clean.pop(name, "").split(os.pathsep))
        return [entry for entry in found if not any(_is_in(entry, prefix) for prefix in active)]

    programs = [one for one in entries("PATH") if not _is_toolkit_bin(one) and ATTACHED not in one]
    clean["PATH"] = os.pathsep.join(programs) or os.defpath
    if libraries := list(filter(None, map(_safe_libraries, entries("LD_LIBRARY_PATH")))):
        clean["LD_LIBRARY_PATH"] = os.pathsep.join(libraries)
    return clean


def of_python(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that say which Python is active and what it loads. An attached one needs them."""
    return {name: value for name, value in variables.items() if _IS_OF_PYTHON(name)}


def with_undo(inside: dict[str, str], around: Mapping[str, str]) -> dict[str, str]:
    """Note what an activation changed, so that the next one starts from the same place."""
    clean = scrub(around)
    undo = {
        name: (clean.get(name), _mark(value))
        for name, value in sorted(inside.items())
        if value != clean.get(name) and name != "PATH" and not _IS_DROPPED(name)
    }
    return inside | {"TOOLPIN_UNDO": json.dumps(undo, separators=(",", ":"))}


def _undo_of(variables: Mapping[str, str]) -> dict[str, tuple[str | None, int]]:
    try:
        written = json.loads(variables.get("TOOLPIN_UNDO", "{}"))
        return {name: (before, after) for name, (before, after) in written.items()}
    except (ValueError, TypeError, AttributeError):
        return {}


def _mark(value: str) -> int:
    return zlib.crc32(os.fsencode(value))


def _is_in(entry: str, prefix: str) -> bool:
    path = os.path.normpath(entry)
    # `condabin` contains only the `conda` command.
    return (path + os.sep).startswith(prefix + os.sep) and not path.endswith("condabin")


def _is_toolkit_bin(entry: str) -> bool:
    return os.path.exists(os.path.join(entry, "nvcc.profile"))


def _safe_libraries(entry: str) -> str | None:
    """What of a folder on `LD_LIBRARY_PATH` may stay: all of it, only its driver, or nothing."""
    if os.path.basename(os.path.normpath(entry)) == "stubs":
        return None
    try:
        names = sorted(os.listdir(entry))
    except OSError:
        return entry
    if not any(map(_IS_FOREIGN, names)):
        return entry
    if not any(name.startswith("libcuda.so.") for name in names):
        return None
    driver = [os.path.abspath(os.path.join(entry, name)) for name in filter(_IS_DRIVER, names)]
    view = folders.cache() / "drivers" / hashlib.sha256(repr(driver).encode()).hexdigest()[:16]
    try:
        view.mkdir(parents=True, exist_ok=True)
        for library in driver:
            files.link(view / os.path.basename(library), library)
    except OSError:
        return entry  # Losing the driver would be the greater harm.
    return str(view)
