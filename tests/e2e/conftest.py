import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest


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
def inside(toolpin, real, hostile):
    """Run a command in the workspace `real`, which each test module defines."""

    def run(*command, **options):
        # toolpin itself must start, so the outer PYTHONPATH holds only what it never imports.
        return toolpin("run", *command, cwd=real, env=hostile, **options)

    return run


@pytest.fixture
def built_by_the_lock(toolpin, real, inside):
    info = json.loads(toolpin("info", "--json", cwd=real).stdout)
    major, minor = map(int, info["toolchain"]["nvcc"].split(".")[:2])

    def check(output):
        report = json.loads(output.splitlines()[-1])
        assert report["doubled"] == [2.0, 5.0]
        assert report["gcc"] == info["toolchain"]["gcc"]
        assert report["nvcc"] == report["headers"] == major * 1000 + minor * 10
        [runtime] = report["runtimes"]
        assert runtime.startswith(info["prefix"])
        code = inside("cuobjdump", "--list-elf", report["file"]).stdout
        assert set(re.findall(r"sm_(\d+)", code)) == {
            arch.replace(".", "") for arch in info["toolchain"]["archs"]
        }

    return check


@pytest.fixture
def built_by_plain_pixi(pixi, real, source, tmp_path, outer_environment, hostile):
    """The extension's report, for a colleague who has only pixi and the workspace's files."""
    colleague = tmp_path / "colleague"
    colleague.mkdir()
    for name in ("pixi.toml", "pixi.lock"):
        shutil.copy(real / name, colleague)
    variables = {
        **outer_environment,
        **{name: str(hostile[name]) for name in ("PATH", "CUDA_HOME", "CC", "CXX", "CPATH")},
        "CONDA_OVERRIDE_CUDA": "99",
        "TORCH_EXTENSIONS_DIR": str(tmp_path / "built"),
        # Plain pixi unpacks its own copy of each wheel, which goes with the folder.
        "PIXI_CACHE_PYPI_WHEELS_DIR": str(colleague / "wheels"),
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
    return report | {
        "own_runtimes": [path.startswith(str(colleague)) for path in report["runtimes"]]
    }
