"""`toolpin run` after an edit to a small editable extension, beside its own `build_ext`."""

import shutil
import statistics
import uuid
from pathlib import Path

from benchmarks.speed.programs import TOOLPIN, output_of, table, timed
from toolpin.workspace.environment import Environment

MOST_SHARE_SECONDS = 1.0
_FILES = {
    "setup.py": """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="tiny", version="1", py_modules=[], cmdclass={"build_ext": BuildExtension},
      ext_modules=[CUDAExtension("tiny", ["module.cpp", "kernel.cu"])])
""",
    "module.cpp": """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny"};
PyMODINIT_FUNC PyInit_tiny() { return PyModule_Create(&module); }
""",
    "kernel.cu": "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }\n",
}


def _after_edit(file: Path, *command: str | Path, env: dict[str, str] | None = None) -> float:
    """The CPU seconds of `command`, with all that it starts."""
    file.write_text(f"{_FILES[file.name]}// {uuid.uuid4()}\n")
    return timed(command, env, file.parent).cpu


def report(environment: Environment, rounds: int) -> bool:
    ours, plain = Path("editable").absolute(), Path("plain").absolute()
    ours.mkdir()
    for name, text in _FILES.items():
        (ours / name).write_text(text)
    shutil.copytree(ours, plain)
    output_of(TOOLPIN, "add", "--editable", ours)
    own = (environment.paths.python, "setup.py", "build_ext", "--inplace")
    variables = dict(environment.variables)  # These have no launcher and no ccache.

    def turn(name: str) -> tuple[float, float]:
        whole = _after_edit(ours / name, TOOLPIN, "run", "true")
        return whole, _after_edit(plain / name, *own, env=variables)

    turn("module.cpp")
    rows, shares = [], []
    for name in ("module.cpp", "kernel.cu"):
        turns = [turn(name) for _ in range(rounds)]
        whole, alone = map(statistics.median, zip(*turns, strict=True))
        shares.append(whole - alone)
        seconds = (f"{one:.2f} s" for one in (whole, alone, whole - alone))
        rows.append((f"`{name}`", *seconds, f"{whole / alone:.2f}×"))
    output_of(TOOLPIN, "remove", "tiny")
    print(table(("Edit", "`toolpin run true`", "`build_ext`", "toolpin's share", "Ratio"), *rows))
    return bool(max(shares) < MOST_SHARE_SECONDS)
