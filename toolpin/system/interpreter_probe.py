"""Runs in another Python, from 3.7 on: `interpreter_probe.py ANSWERS QUESTION,... [ARGUMENT...]`.

Each fact is appended to the file ANSWERS as a line of JSON as soon as it is known. Earlier facts
then survive a crash or a hang, and torch's own output cannot mix with them.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import resource
import site
import sys
import sysconfig
import traceback
import warnings
from typing import Any, Iterator  # noqa: UP035

BUILDER = "torch.utils.cpp_extension"


def about_python() -> Iterator[dict[str, Any]]:
    found = importlib.util.find_spec("torch")
    finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    yield {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "abiflags": sys.abiflags,
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "include": sysconfig.get_path("include", scheme="posix_prefix"),
        "suffix": sysconfig.get_config_var("EXT_SUFFIX") or ".so",
        "path": [entry for entry in sys.path if entry != sysconfig.get_path("stdlib")],
        "user_site": site.getusersitepackages(),
        "editable": [path for one in finders for path in getattr(one, "MAPPING", {}).values()],
        "has_torch": bool(found and found.origin),
        "variables": dict(os.environ),
    }


def about_torch() -> Iterator[dict[str, Any]]:
    yield {"step": "import torch"}
    torch = importlib.import_module("torch")
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        mapped = [line.rstrip("\n").split(None, 5)[-1] for line in maps if ".so" in line]
    cuda = torch.version.cuda
    yield {
        "version": str(torch.__version__),
        "cuda": cuda,
        "hip": getattr(torch.version, "hip", None),
        "folder": os.path.dirname(str(torch.__file__)),
        "cxx11_abi": has_cxx11_abi(torch),
        "archs": (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split() if cuda else [],
        "loaded": list(dict.fromkeys(mapped)),
    }


def has_cxx11_abi(torch: Any) -> bool:
    return bool(getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", True))


def about_gpus() -> Iterator[dict[str, Any]]:
    torch = importlib.import_module("torch")
    if not torch.version.cuda:
        return
    yield {"step": "torch.cuda.is_available()"}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            gpus = ["{}.{}".format(*torch.cuda.get_device_capability(i)) for i in range(count)]
            yield {"gpus": gpus, "gpu_problem": str(said[0].message) if said and not gpus else None}
        except Exception as error:
            yield {"gpu_problem": str(error)}


def about_builder() -> Iterator[dict[str, Any]]:
    """The tools and folders that torch's own builder would use."""
    yield {"step": f"import {BUILDER}"}
    builder, cuda = importlib.import_module(BUILDER), importlib.import_module("torch").version.cuda
    python = "py{}{}{}".format(*sys.version_info[:2], sys.abiflags)
    kind = "cu" + cuda.replace(".", "") if cuda else "cpu"
    default = os.path.join(builder.get_default_build_root(), f"{python}_{kind}")
    cache = os.environ.get("TORCH_EXTENSIONS_DIR", default)
    yield {"cache": cache, "includes": builder.include_paths()}
    if cuda and builder.CUDA_HOME:
        # Before 2.6 the argument is a flag, and any non-empty string is true.
        includes, libraries = builder.include_paths("cuda"), builder.library_paths("cuda")
        yield {"cuda_home": builder.CUDA_HOME, "includes": includes, "libraries": libraries}
    if cuda and hasattr(builder, "_get_cuda_arch_flags"):
        try:
            yield {"arch_flags": builder._get_cuda_arch_flags()}
        except Exception as error:
            yield {"arch_problem": str(error)}


def about_flags() -> Iterator[dict[str, Any]]:
    """What another builder must compile an extension with."""
    torch, builder = importlib.import_module("torch"), importlib.import_module(BUILDER)
    abi = has_cxx11_abi(torch)
    defines = ["-DTORCH_API_INCLUDE_EXTENSION_H", f"-D_GLIBCXX_USE_CXX11_ABI={int(abi)}"]
    # pybind11 shares its types only between modules that agree on these.
    for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI"):
        value = getattr(torch._C, f"_PYBIND11_{name}", None)
        defines += [] if value is None else [f'-DPYBIND11_{name}="{value}"']
    with open(str(builder.__file__), encoding="utf-8") as source:
        standards = re.findall(r"-std=c\+\+(\d\d)", source.read())
    yield {
        "includes": [*builder.include_paths(), sysconfig.get_path("include")],
        "libraries": [os.path.join(os.path.dirname(str(torch.__file__)), "lib")],
        "defines": defines,
        "nvcc_flags": builder.COMMON_NVCC_FLAGS,
        "standard": max(["17", *standards]),
        "cxx11_abi": abi,
    }


def prove() -> Iterator[dict[str, Any]]:
    """Build doctor's test extension in the folder of its sources, which are the arguments."""
    sources = sys.argv[3:]
    cuda = any(one.endswith(".cu") for one in sources)
    yield {"step": "build"}
    torch, builder = importlib.import_module("torch"), importlib.import_module(BUILDER)
    flags, folder = ["-DPROOF_CUDA"] if cuda else [], os.path.dirname(sources[0])
    module = builder.load("toolpin_proof", sources, extra_cflags=flags, build_directory=folder)
    yield {"step": "call"}
    if module.total(7) != 7:
        raise RuntimeError("the extension computed a wrong sum")
    if cuda and torch.cuda.is_available():
        yield {"step": "launch"}
        module.launch()
        yield {"launched": True}


QUESTIONS = {
    "python": about_python,
    "torch": about_torch,
    "gpus": about_gpus,
    "builder": about_builder,
    "flags": about_flags,
    "proof": prove,
}


def tell(question: str, facts: dict[str, Any]) -> None:
    with open(sys.argv[1], "a", encoding="ascii") as answers:
        answers.write(json.dumps([question, facts]) + "\n")


def main() -> None:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]  # Its modules must hide none of the environment's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    code = 0
    try:
        for question in sys.argv[2].split(","):
            for facts in QUESTIONS[question]():
                tell(question, facts)
        tell(question, {"step": None})
    except BaseException:
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # Unloading torch would take most of a second.


if __name__ == "__main__":
    main()
