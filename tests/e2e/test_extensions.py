"""An unmodified torch extension builds in real environments, amid a hostile outer one."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.e2e


@pytest.fixture
def source(tmp_path):
    return Path(shutil.copytree(Path(__file__).parents[1] / "data" / "extension", tmp_path / "ext"))


@pytest.fixture
def hostile(tmp_path, no_gpu):
    """Another toolchain and Python, each of which breaks any build that touches it."""
    wrong = tmp_path / "wrong"
    for name in ("cuda_runtime.h", "cuda_runtime_api.h", "Python.h", "cublas_v2.h"):
        _write(wrong / "include" / name, "#error the outer environment leaked\n")
    for name in ("nvcc", "gcc", "g++", "cc", "c++", "python", "pip", "ninja", "cmake"):
        _write(wrong / "bin" / name, "#!/bin/sh\necho the outer environment leaked >&2\nexit 9\n")
    _write(wrong / "site" / "torch.py", "raise SystemExit('the outer environment leaked')\n")
    _write(wrong / "lib64" / "libcudart.so.12", "not a library")
    return {
        "PATH": f"{wrong}/bin:{no_gpu}",
        "CUDA_HOME": wrong,
        "CUDA_PATH": wrong,
        "CC": wrong / "bin" / "gcc",
        "CXX": wrong / "bin" / "g++",
        "CUDACXX": wrong / "bin" / "nvcc",
        "CPATH": wrong / "include",
        "CXXFLAGS": f"-I{wrong}/include",
        "NVCC_APPEND_FLAGS": f"-I{wrong}/include",
        "PYTHONPATH": wrong / "site",
        "LD_LIBRARY_PATH": wrong / "lib64",
        "TORCH_CUDA_ARCH_LIST": "3.5",
    }


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def inside(toolpin, cuda_workspace, hostile):
    def run(*command, **options):
        # toolpin itself must start, so the outer PYTHONPATH holds only what it never imports.
        return toolpin("run", *command, cwd=cuda_workspace, env=hostile, **options)

    return run


@pytest.fixture
def built_by_the_lock(toolpin, cuda_workspace, inside):
    info = json.loads(toolpin("info", "--json", cwd=cuda_workspace).stdout)
    major, minor = map(int, info["toolchain"]["nvcc"].split(".")[:2])

    def check(output):
        report = json.loads(output.splitlines()[-1])
        assert report["doubled"] == [2.0, 5.0]
        assert report["gcc"] == info["toolchain"]["gcc"]
        assert report["nvcc"] == report["headers"] == major * 1000 + minor * 10
        [runtime] = report["runtimes"]
        assert runtime.startswith(info["prefix"])
        code = inside("cuobjdump", "--list-elf", report["file"]).stdout
        assert set(re.findall(r"sm_\d+", code)) == {"sm_90"}

    return check


def test_just_in_time(inside, source, built_by_the_lock):
    built_by_the_lock(inside("python", source / "report.py").stdout)


def test_pip_without_build_isolation(inside, source, tmp_path, built_by_the_lock):
    site = tmp_path / "site"
    inside("pip", "install", "--no-build-isolation", "--no-index", "--target", site, source)
    built_by_the_lock(inside("python", source / "report.py", site).stdout)


def test_cmake(inside, source, tmp_path, built_by_the_lock):
    inside("cmake", "-S", source, "-B", tmp_path / "build")
    inside("cmake", "--build", tmp_path / "build", "--parallel", "2")
    built_by_the_lock(inside("python", source / "report.py", tmp_path / "build").stdout)


def test_plain_pixi_builds_from_the_two_files_alone(
    pixi, cuda_workspace, source, tmp_path, outer_environment, hostile
):
    colleague = tmp_path / "colleague"
    colleague.mkdir()
    for name in ("pixi.toml", "pixi.lock"):
        shutil.copy(cuda_workspace / name, colleague)
    variables = {
        **outer_environment,
        **{name: str(hostile[name]) for name in ("PATH", "CUDA_HOME", "CC", "CXX", "CPATH")},
        "CONDA_OVERRIDE_CUDA": "99",
        "TORCH_EXTENSIONS_DIR": str(tmp_path / "built"),
    }
    try:
        result = subprocess.run(
            [pixi, "run", "--locked", "python", source / "report.py"],
            cwd=colleague,
            env=variables,
            capture_output=True,
            text=True,
        )
    finally:
        shutil.rmtree(colleague)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout.splitlines()[-1])
    assert report["doubled"] == [2.0, 5.0]
    assert report["nvcc"] == report["headers"]
    assert [path.startswith(str(colleague)) for path in report["runtimes"]] == [True]


def test_the_driver_stub_links_but_is_never_loaded(inside, tmp_path):
    main = tmp_path / "main.c"
    main.write_text("#include <cuda.h>\nint main(void) { return cuInit(0); }\n")
    inside("bash", "-c", '"$CC" "$0" -lcuda -o "$0.out"', main)
    [line] = [row for row in inside("ldd", f"{main}.out").stdout.splitlines() if "libcuda" in row]
    assert "libcuda.so.1" in line
    assert "stubs" not in line


def test_bare_names_are_the_locked_compilers(inside, cuda_workspace):
    names = ("gcc", "g++", "cc", "c++", "nvcc", "python", "pip", "ninja")
    found = inside("bash", "-c", 'command -v "$@"', "-", *names).stdout.split()
    folder = cuda_workspace / ".pixi" / "envs" / "default" / "bin"
    assert found == [os.fspath(folder / name) for name in names]


def test_the_user_site_is_hidden(inside):
    assert inside("python", "-c", "import site; print(site.ENABLE_USER_SITE)").stdout == "False\n"


def test_cpu_environment(toolpin, cpu_workspace, source, hostile):
    info = json.loads(toolpin("info", "--json", cwd=cpu_workspace).stdout)["toolchain"]
    output = toolpin("run", "python", source / "report.py", cwd=cpu_workspace, env=hostile).stdout
    report = json.loads(output.splitlines()[-1])
    assert (report["doubled"], report["gcc"], report["runtimes"]) == ([2.0, 5.0], info["gcc"], [])
    assert (info["nvcc"], info["torch_cuda"], info["archs"]) == (None, None, [])
