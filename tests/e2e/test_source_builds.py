"""Small packages with the bad habits of real ones, built by the real compilers.

Their files include none of torch's large headers, so each compiles in a few seconds.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from support import sources

from toolpin import folders
from toolpin.build import compile_times
from toolpin.system import elf

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("source-builds")]

SETUP = """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
from glob import glob

{habit}
files = sorted(glob("*.cpp") + (glob("*.cu") if cuda else []))
kind = CUDAExtension if cuda else CppExtension
builder = BuildExtension.with_options(use_ninja=ninja)
setup(name="{name}", version="1.0", cmdclass={{"build_ext": builder}},
      ext_modules=[kind("{name}", files, extra_compile_args={{"cxx": cxx, "nvcc": nvcc}})])
"""
MODULE = """
#include <Python.h>
#include <c10/util/Exception.h>
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
PyMODINIT_FUNC PyInit_{name}() {{
  TORCH_CHECK(Py_IsInitialized(), "{nonce}");
  return PyModule_Create(&module);
}}
"""
KERNEL = "#include <cassert>\n__global__ void {name}(float* x) {{ assert(x); x[0] *= 2; }}\n"
OLD_LIST = (
    'nvcc = ["-gencode", "arch=compute_35,code=sm_35", "-gencode=arch=compute_80,code=sm_80"]'
)


def package(folder, habit="", kernels=("twice",)):
    name, habit = folder.name, f"cuda, ninja, cxx, nvcc = True, True, [], []\n{habit}"
    files = {
        "setup.py": SETUP.format(name=name, habit=habit),
        "pyproject.toml": f'[project]\nname = "{name}"\nversion = "1.0"\n',
        "module.cpp": MODULE.format(name=name, nonce=uuid.uuid4()),
    }
    return sources.write(folder, files | {f"{one}.cu": KERNEL.format(name=one) for one in kernels})


class Workspace:
    def __init__(self, toolpin, root, cache):
        self.root, self.manifest, self._toolpin = root, root / "pixi.toml", toolpin
        self.variables = {"CCACHE_DIR": str(cache)}
        self.prefix = root / ".pixi" / "envs" / "default"

    def __call__(self, *arguments, env=None, **options):
        merged = self.variables | (env or {})
        return self._toolpin(*arguments, cwd=self.root, env=merged, **options)

    def said(self, *arguments, **options):
        return " ".join(self(*arguments, **options).stderr.split())

    def add(self, *places):
        self("add", "--pypi", *places)

    def library(self, name):
        return next(self.prefix.glob(f"lib/python3*/site-packages/{name}.*so"))

    def code(self, library):
        listed = subprocess.check_output([self.prefix / "bin/cuobjdump", "--list-elf", library])
        return set(re.findall(r"sm_(\w+)\.", listed.decode()))


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("builds"))
    shutil.rmtree(folder)


@pytest.fixture
def fresh(toolpin, roots, tmp_path):
    """A workspace's files, in a folder whose environment stays between tests."""

    def make(name, like):
        (roots / name).mkdir(parents=True, exist_ok=True)
        for file in ("pixi.toml", "pixi.lock", "conda-pypi-map.json"):
            if (like / file).exists():
                shutil.copy(like / file, roots / name)
        return Workspace(toolpin, roots / name, tmp_path / "ccache")

    return make


@pytest.fixture
def workspace(fresh, wheel_lock):
    return fresh("first", like=wheel_lock)


def test_bad_habits_build_for_the_target_alone(workspace, hostile):
    habits = {
        "listed": f'{OLD_LIST} + ["--threads", "16"]',
        "overwriting": 'os.environ["TORCH_CUDA_ARCH_LIST"] = "6.0;7.0"\nninja = False',
        "dated": 'cxx = nvcc = ["-std=c++14"]',
        "hopper": 'nvcc = ["-gencode=arch=compute_90a,code=sm_90a"]',
        "shy": 'cuda = os.getenv("FORCE_CUDA") == "1" and torch.cuda.is_available()',
    }
    workspace.add(*(package(workspace.root / name, habit) for name, habit in habits.items()))
    sources.write(workspace.root / "dated", {"second/skipped.cu": KERNEL.format(name="skipped")})
    said = workspace.said("install", env=hostile)
    assert re.findall(r"\S+ did not compile \S+", said) == [
        "`dated`: did not compile `second/skipped.cu`"
    ]
    assert "`listed`: compiled for 9.0 in place of 3.5;8.0" in said
    assert "`dated`: compiled as C++17 in place of C++14" in said
    assert "of about 2 files" in said
    for name in habits:
        assert workspace.code(workspace.library(name)) == {"90a" if name == "hopper" else "90"}
    listed = json.loads(workspace("list", "--json").stdout)["packages"]
    assert [one["archs"] for one in listed if one["name"] == "listed"] == [["9.0"]]
    report = json.loads(workspace("doctor", "--json").stdout)
    assert report["observed"]["imported"].split(", ") == sorted(habits)
    workspace("verify")


def test_what_is_not_proved_is_not_installed(workspace):
    package(workspace.root / "silent", "cuda = False")
    package(workspace.root / "other", 'nvcc = ["-gencode=arch=compute_80,code=sm_80"]')
    broken, stale = (package(workspace.root / name) for name in ("broken", "stale"))
    (broken / "twice.cu").write_text("#include <absent.h>\n")
    (stale / "gone.cpp").write_text("namespace c10 { void gone(); }\nvoid f() { c10::gone(); }\n")
    # No library at all, no `CUDAExtension` in its `setup.py`, and a vendored kernel.
    files = {
        "setup.py": "import common, setuptools\nsetuptools.setup(py_modules=[])\n",
        "common.py": "from torch.utils.cpp_extension import CUDAExtension\n",
        "pyproject.toml": '[project]\nname = "gated"\nversion = "1.0"\n',
        "third_party/twice.cu": KERNEL.format(name="twice"),
    }
    sources.write(workspace.root / "gated", files)
    workspace.add("./silent", "./other", "./broken", "./stale", "./gated")
    sources.set_entry(workspace, "other", "launcher = false")
    done = workspace("install", check=False)
    said = " ".join(done.stderr.split())
    assert done.returncode == 1
    assert "`silent` did not build it was built without its CUDA code" in said
    assert "`gated` did not build it was built without its CUDA code" in said
    assert "it has code for 8.0, and none that runs on 9.0" in said
    assert "and its libraries lack c10::gone()" in said
    assert re.search(r"`broken` did not build \S+ fatal error: absent.h: No such file", said)
    report = json.loads(workspace("doctor", "--quick", "--json", check=False).stdout)
    assert [one["cause"] for one in report["findings"]].count("extension-not-built") == 5


def test_ptx_is_proof_only_for_a_driver_that_runs_it(workspace):
    package(workspace.root / "portable", 'nvcc = ["-gencode=arch=compute_90,code=compute_90"]')
    workspace.add("./portable")
    sources.set_entry(workspace, "portable", "launcher = false")
    workspace("install")
    library = elf.read_anew(str(workspace.library("portable")))
    assert all(one.startswith("$ORIGIN") for one in (*library.rpath, *library.runpath))
    older = '[tool.toolpin]\ndriver = "580.10"\n'
    workspace.manifest.write_text(workspace.manifest.read_text().replace("[tool.toolpin]\n", older))
    assert "it has only PTX for 9.0" in workspace.said("install", check=False)


def test_cmake_goes_through_the_launcher(fresh, tmp_path):
    workspace = fresh("conda", like=tmp_path)
    workspace("init", "--gpu", "h100")
    folder = package(workspace.root / "cmaked")
    lists = """
        cmake_minimum_required(VERSION 3.18)
        project(cmaked CXX CUDA)
        find_package(Torch REQUIRED)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        Python_add_library(cmaked MODULE module.cpp twice.cu)
        set_target_properties(cmaked PROPERTIES CUDA_ARCHITECTURES "75;80")
        target_link_libraries(cmaked PRIVATE torch)
        install(TARGETS cmaked DESTINATION .)
    """
    backend = '[build-system]\nrequires = ["scikit-build-core"]\n'
    backend += 'build-backend = "scikit_build_core.build"\n'
    (folder / "setup.py").unlink()
    (folder / "CMakeLists.txt").write_text(lists)
    (folder / "pyproject.toml").write_text((folder / "pyproject.toml").read_text() + backend)
    workspace.add(folder)
    assert "2 files compiled" in workspace.said("install")
    assert workspace.code(workspace.library("cmaked")) == {"90"}
    workspace("run", "python", "-Ic", "import torch, cmaked")


def test_a_build_finds_eigen_from_conda(workspace):
    folder = package(workspace.root / "algebra")
    (folder / "matrix.cpp").write_text("#include <Eigen/Version>\n")
    workspace("add", "eigen", folder)
    assert "Compiled `algebra`" in workspace.said("install")


def test_an_edit_recompiles_only_what_changed(workspace):
    folder = package(workspace.root / "edited", OLD_LIST, ["one", "two"])
    workspace("add", "--pypi", "--editable", folder)
    assert "3 files compiled" in workspace.said("run", "true")
    assert workspace.said("run", "true") == ""
    with (folder / "two.cu").open("a") as file:
        file.write('#ifndef __CUDA_ARCH__\nextern "C" int host_only() { return 7; }\n#endif\n')
    code = "import torch, ctypes, edited; print(ctypes.CDLL(edited.__file__).host_only())"
    done = workspace("run", "python", "-Ic", code)
    assert (done.stdout, "1 file compiled, 2 from ccache" in done.stderr) == ("7\n", True)
    assert "3 files compiled, 0 from" in workspace.said("build", "edited", "--rebuild")


def test_the_store_spares_an_editable_package_its_compiles(workspace, fresh, tmp_path):
    folder = package(workspace.root / "linked")
    workspace("add", "--pypi", "--editable", folder)
    assert "2 files compiled" in workspace.said("install")
    other = fresh("at/another/path", like=workspace.root)
    shutil.copytree(folder, other.root / "linked", ignore=shutil.ignore_patterns("*.so"))
    said = other.said("install", env={"CCACHE_DIR": tmp_path / "empty"})
    assert "0 files compiled, 2 from ccache" in said
    code = "import torch, linked; print(linked.__file__)"
    assert other("run", "python", "-Ic", code).stdout.startswith(str(other.root))


BY_HAND = """
import ctypes, os, subprocess, sys
from setuptools import setup
if "bdist_wheel" in sys.argv:
    subprocess.run(open("command").read(), shell=True, check=True)
setup(packages=["by_hand"], package_data={"by_hand": ["*.so"]})
"""
MAKEFILE = """by_hand/k.so: k.o
\tnvcc -rdc=true -shared k.o -o $@
k.o: k.cu
\tnvcc -rdc=true -Xcompiler -fPIC -c k.cu
"""


def by_hand(workspace, command):
    """A package that runs nvcc itself, and includes a header from outside its folder."""
    files = {
        "setup.py": BY_HAND,
        "pyproject.toml": '[project]\nname = "by-hand"\nversion = "1.0"\n',
        "by_hand/__init__.py": f"# {uuid.uuid4()}",
        "k.cu": f'#include "../core lib.h"\n{KERNEL.format(name="twice")}',
        "command": command,
        "Makefile": MAKEFILE,
    }
    (workspace.root / "core lib.h").touch()
    workspace.add(sources.write(workspace.root / "by-hand", files))


@pytest.mark.parametrize(
    "command",
    ["make", "$CUDA_HOME/bin/nvcc -arch=native -shared -Xcompiler -fPIC k.cu -o by_hand/k.so"],
)
def test_an_edit_outside_the_packages_folder_counts(workspace, command):
    by_hand(workspace, command)
    code = "import ctypes, by_hand; print(ctypes.CDLL(by_hand.__path__[0] + '/k.so').answer())"
    for answer, printed in (("1", "1\n"), ("absent", ""), ("22", "22\n")):
        header = f'extern "C" int answer() {{ return {answer}; }}'
        (workspace.root / "core lib.h").write_text(header)
        assert workspace("run", "python", "-Ic", code, check=False).stdout == printed


def test_a_missing_header_fails_also_a_command_that_links(workspace):
    by_hand(workspace, "echo '#include <absent.h>' > a.c && $CC -shared a.c -o by_hand/k.so")
    assert "fatal error: absent.h" in workspace.said("install", check=False)


def test_empty_code_for_the_target_proves_nothing(workspace):
    only = "nvcc -gencode=arch=compute_100a,code=sm_100a -Xcompiler -fPIC -c k.cu"
    by_hand(workspace, f"{only} && nvcc -shared k.o -o by_hand/k.so")
    assert "code for 10.0a, and none that runs on 9.0" in workspace.said("install", check=False)


def descendants(pid):
    for child in " ".join(
        one.read_text() for one in Path(f"/proc/{pid}/task").glob("*/children")
    ).split():
        yield int(child)
        yield from descendants(child)


def start_install(workspace, outer_environment, jobs):
    variables = outer_environment | workspace.variables | {"MAX_JOBS": jobs}
    command = [sys.executable, "-m", "toolpin", "install"]
    options = {"stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=workspace.root, env=variables, **options)


def compiler_at(running, fifo):
    """Wait until a compiler reads the pipe `fifo`. Returns the other end, and that process."""
    while running.poll() is None:
        try:
            end = os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            time.sleep(0.1)
            continue
        time.sleep(0.5)
        for pid in list(descendants(running.pid)):
            if any(one.resolve() == fifo for one in Path(f"/proc/{pid}/fd").glob("*")):
                return end, pid
    raise AssertionError(running.stderr.read())


@pytest.fixture
def gate(workspace, tmp_path):
    """A package whose last file waits for a header, until that pipe is replaced by a file."""
    folder = package(workspace.root / "gated", kernels=["first", "last"])
    os.mkfifo(fifo := tmp_path / "gate.h")
    (folder / "last.cu").write_text(f'#include "{fifo}"\n{KERNEL.format(name="last")}')
    times = {"module.cpp": 3, "first.cu": 2, "last.cu": 1}
    sources.write(folders.cache() / compile_times.FOLDER, {"gated.json": json.dumps(times)})
    workspace.add(folder)
    return fifo


def test_a_killed_build_resumes(workspace, gate, outer_environment):
    running = start_install(workspace, outer_environment, "1")
    end, compiler = compiler_at(running, gate)
    running.kill()
    running.communicate()
    while Path(f"/proc/{compiler}/exe").exists():
        time.sleep(0.1)
    os.close(end)
    gate.unlink()
    gate.touch()
    assert "1 file compiled, 2 from ccache" in workspace.said("install")


def test_a_compiler_killed_for_memory_is_retried_with_fewer_jobs(
    workspace, gate, outer_environment
):
    running = start_install(workspace, outer_environment, "2")
    end, compiler = compiler_at(running, gate)
    gate.unlink()
    gate.touch()
    os.kill(compiler, signal.SIGKILL)
    os.close(end)
    said = " ".join(running.communicate()[1].split())
    assert running.returncode == 0, said
    assert "ran out of memory, so the build went on with 1 at once" in said


@pytest.fixture
def redis(pixi, tmp_path):
    manifest = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
    home = sources.write(tmp_path / "redis", {"pixi.toml": manifest})
    subprocess.run([pixi, "add", "redis-server"], cwd=home, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = home / ".pixi/envs/default/bin/redis-server"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept connections" in line for line in server.stdout)
        server.url = f"redis://127.0.0.1:{port}"
        yield server
        server.kill()


def test_a_colleague_compiles_nothing(workspace, fresh, redis, tmp_path):
    package(workspace.root / "shared", OLD_LIST)
    workspace.add("./shared")
    workspace.variables["CCACHE_REMOTE_STORAGE"] = redis.url
    assert "2 files compiled" in workspace.said("install")
    other = fresh("at/another/path", like=workspace.root)
    shutil.copytree(workspace.root / "shared", other.root / "shared")
    assert "From the cache: `shared`" in other.said("install")
    library = elf.read_anew(str(other.library("shared")))
    assert all(one.startswith("$ORIGIN") for one in (*library.rpath, *library.runpath))
    other("run", "python", "-Ic", "import torch, shared")

    def elsewhere(name):
        """An install with empty local caches."""
        with (other.root / "shared" / "setup.py").open("a") as script:
            script.write(f"# {uuid.uuid4()}\n")
        variables = {"CCACHE_DIR": tmp_path / name, "CCACHE_REMOTE_STORAGE": redis.url}
        return other.said("install", env=variables)

    assert "0 files compiled, 2 from ccache" in elsewhere("warm")
    redis.kill()
    assert "2 files compiled, 0 from ccache" in elsewhere("dead")
