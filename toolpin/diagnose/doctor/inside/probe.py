"""Runs in the examined Python, from 3.8 on: `probe.py QUESTION ANSWERS [cuda]`.

Each fact is appended to the file ANSWERS as a line of JSON as soon as it is known. Earlier facts
then survive a crash or a hang, and torch's own output cannot mix with them.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import resource
import sys
import sysconfig
import traceback
import warnings
from typing import Any


def tell(**facts: Any) -> None:
    with open(sys.argv[2], "a", encoding="ascii") as answers:
        answers.write(json.dumps(facts) + "\n")


def about_python() -> None:
    found = importlib.util.find_spec("torch")
    finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    tell(
        executable=sys.executable,
        version=".".join(map(str, sys.version_info[:3])),
        prefix=sys.prefix,
        include=sysconfig.get_path("include", scheme="posix_prefix"),
        suffix=sysconfig.get_config_var("EXT_SUFFIX") or ".so",
        path=[entry for entry in sys.path[1:] if entry != sysconfig.get_path("stdlib")],
        editable=[path for one in finders for path in getattr(one, "MAPPING", {}).values()],
        has_torch=bool(found and found.origin),
        variables=dict(os.environ),
    )


def about_torch() -> None:
    tell(step="import torch")
    torch = importlib.import_module("torch")
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        mapped = [line.rstrip("\n").split(None, 5)[-1] for line in maps if ".so" in line]
    cuda = torch.version.cuda
    tell(
        version=str(torch.__version__),
        cuda=cuda,
        hip=getattr(torch.version, "hip", None),
        folder=os.path.dirname(str(torch.__file__)),
        cxx11_abi=bool(getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", True)),
        archs=(getattr(torch._C, "_cuda_getArchFlags", str)() or "").split() if cuda else [],
        loaded=list(dict.fromkeys(mapped)),
    )
    if cuda:
        tell(step="torch.cuda.is_available()")
        about_gpus(torch)
    tell(step="import torch.utils.cpp_extension")
    about_builder(importlib.import_module("torch.utils.cpp_extension"), cuda)


def about_gpus(torch: Any) -> None:
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            gpus = ["{}.{}".format(*torch.cuda.get_device_capability(i)) for i in range(count)]
            tell(gpus=gpus, gpu_problem=str(said[0].message) if said and not gpus else None)
        except Exception as error:
            tell(gpu_problem=str(error))


def about_builder(builder: Any, cuda: str | None) -> None:
    python = "py{}{}{}".format(*sys.version_info[:2], sys.abiflags)
    kind = "cu" + cuda.replace(".", "") if cuda else "cpu"
    default = os.path.join(builder.get_default_build_root(), f"{python}_{kind}")
    tell(cache=os.environ.get("TORCH_EXTENSIONS_DIR", default), includes=builder.include_paths())
    if cuda and builder.CUDA_HOME:
        # Before 2.6 the argument is a flag, and any non-empty string is true.
        includes, libraries = builder.include_paths("cuda"), builder.library_paths("cuda")
        tell(cuda_home=builder.CUDA_HOME, includes=includes, libraries=libraries)
    if cuda and hasattr(builder, "_get_cuda_arch_flags"):
        try:
            tell(arch_flags=builder._get_cuda_arch_flags())
        except Exception as error:
            tell(arch_problem=str(error))


def prove() -> None:
    cuda = sys.argv[3:] == ["cuda"]
    tell(step="build")
    torch = importlib.import_module("torch")
    builder = importlib.import_module("torch.utils.cpp_extension")
    folder = os.path.join(os.path.dirname(sys.argv[2]), "build")
    os.mkdir(folder)
    sources = []
    # Copies, because toolpin's path may contain characters that torch's build file cannot quote.
    for name in ["proof.cpp", "kernel.cu"] if cuda else ["proof.cpp"]:
        sources.append(os.path.join(folder, name))
        with open(os.path.join(os.path.dirname(__file__), name), "rb") as original:
            text = original.read()
        with open(sources[-1], "wb") as copy:
            copy.write(text)
    flags = ["-DPROOF_CUDA"] if cuda else []
    module = builder.load("toolpin_proof", sources, extra_cflags=flags, build_directory=folder)
    tell(step="call")
    if module.total(7) != 7:
        raise RuntimeError("the extension computed a wrong sum")
    if cuda and torch.cuda.is_available():
        tell(step="launch")
        module.launch()
        tell(launched=True)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    code = 0
    try:
        {"python": about_python, "torch": about_torch, "proof": prove}[sys.argv[1]]()
        tell(step=None)
    except BaseException:
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # Unloading torch would take most of a second.


if __name__ == "__main__":
    main()
