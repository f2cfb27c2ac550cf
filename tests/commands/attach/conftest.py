"""A small extension, and the user's own shell to build it in."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import sources
from support.system_python import OWN_CONFIG, SYSTEM
from uv import find_uv_bin

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
files, flags = ["module.cpp", "kernel.cu"], dict(cxx={cxx}, nvcc={nvcc})
setup(name="{name}", version="1.0", cmdclass=dict(build_ext=BuildExtension),
      ext_modules=[CUDAExtension("{module}", files, extra_compile_args=flags)])
"""
MODULE = """
#include <Python.h>
#include <c10/util/C++17.h>
#include <c10/util/Exception.h>
#include <condition_variable>
#include <cublas_v2.h>
#include <iostream>
#include <sstream>
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{module}"}};
void wait(std::condition_variable& on, std::unique_lock<std::mutex>& lock) {{ on.wait(lock); }}
PyMODINIT_FUNC PyInit_{module}() {{
  TORCH_CHECK(Py_IsInitialized(), "no Python");
  std::stringstream text;
  try {{ std::rethrow_exception(std::make_exception_ptr(1.5)); }} catch (double x) {{ text << x; }}
  std::cout << text.str() << std::endl;
  return PyModule_Create(&module);
}}
"""
KERNEL = """
#include <cassert>
__global__ void twice(float* x) { assert(x); x[0] *= 2; }
void launch(float* x) { twice<<<1, 1>>>(x); }
"""


class Shell:
    """The user's shell, in a folder of their own, with `toolpin` on its `PATH`."""

    def __init__(self, folder, variables):
        self.folder, self.variables = folder, variables

    def __call__(self, line, *, check=True, input=None, **changes):
        merged = {k: str(v) for k, v in (self.variables | changes).items() if v is not None}
        done = subprocess.run(
            line,
            shell=True,
            cwd=self.folder,
            env=merged,
            input=input or "",
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert not (check and done.returncode), done.stdout
        return done

    def says(self, line, **options):
        return " ".join(self(line, check=False, **options).stdout.split())

    def activate(self, prefix, variable="VIRTUAL_ENV"):
        path = f"{prefix}/bin:{self.variables['PATH']}"
        self.variables = self.variables | {variable: prefix, "PATH": path}

    def write_extension(self, name, cxx=(), nvcc=(), inside=""):
        values = {"name": name, "module": name.replace("-", "_"), "cxx": [*cxx], "nvcc": [*nvcc]}
        files = {"setup.py": SETUP.format(**values), "module.cpp": MODULE.format(**values)}
        return sources.write(self.folder / inside, files | {"kernel.cu": KERNEL})

    def follow(self, advice, **changes):
        """Run the first command in a fix that has `toolpin exec` or `toolpin wheel`."""
        return self(re.search(r"`([^`]*toolpin (exec|wheel) [^`]+)`", advice)[1], **changes)

    def load(self, module, python="python", **changes):
        """Import it without toolpin. Returns its file."""
        code = f"import torch, {module}; print({module}.__file__)"
        printed, path = self(f"cd / && {python} -W ignore -c '{code}'", **changes).stdout.split()
        assert printed == "1.5"
        assert os.fsencode(self.variables["TOOLPIN_CACHE_DIR"]) not in Path(path).read_bytes()
        return Path(path)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -m toolpin "$@"\n'
    (sources.write(folder, {"bin/toolpin": script}) / "bin/toolpin").chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def shell(outer_environment, pixi, home, tmp_path):
    gone = ("VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST")
    variables = {name: value for name, value in outer_environment.items() if name not in gone}
    variables |= {"TOOLPIN_CACHE_DIR": str(home / "cache"), "TOOLPIN_PIXI": pixi}
    (folder := tmp_path / "work").mkdir()
    return Shell(folder, variables | {"PATH": f"{home}/bin:{variables['PATH']}"})


@pytest.fixture(scope="session")
def venv(home, wheel_workspace, outer_environment):
    """It starts with links to another environment's wheels. uv replaces any that do not fit.

    Its tests are in the group `venv`, so that only one worker makes it.
    """
    if not OWN_CONFIG.exists():
        pytest.skip("needs the headers of a Debian or Ubuntu Python")
    uv = [find_uv_bin(), "--quiet", f"--cache-dir={home / 'uv'}"]
    subprocess.run([*uv, "venv", f"--python={SYSTEM}", home / "venv"], check=True)
    shutil.copytree(
        wheel_workspace / ".pixi/envs/default/lib/python3.11/site-packages",
        home / "venv" / "lib" / SYSTEM.name / "site-packages",
        ignore=shutil.ignore_patterns("_toolpin*", "pip", "pip-*"),
        copy_function=os.link,
        dirs_exist_ok=True,
    )
    packages = ["torch==2.11.0", "pip", "ninja", "numpy"]
    install = [*uv, "pip", "install", "--exact", f"--python={home / 'venv'}", *packages]
    subprocess.run(install, env=outer_environment, check=True)
    return home / "venv"


@pytest.fixture
def in_venv(shell, venv):
    shell.activate(venv)
    shell.variables["TORCH_CUDA_ARCH_LIST"] = "9.0"
