"""doctor on a real CUDA torch. Faults that do not hide each other share a run, to save time."""

import shutil
from pathlib import Path

import pytest
from support.doctor import MACHINE, TRIPLET, Activated, doctor, driver, fetch, script

from toolpin.system import detect

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def cuda(toolpin, cuda_workspace):
    return Activated(toolpin, cuda_workspace)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Fetches a real compiler, nvcc or libstdc++ of another version."""
    root = tmp_path_factory.mktemp("parts")

    class Parts:
        def gcc(self, version):
            specs = f"gxx_impl_{detect.conda_platform()} {version}.*"
            sysroot = f"sysroot_{detect.conda_platform()} 2.28.*"
            return fetch(root / f"gcc{version}", specs, sysroot) / "bin" / TRIPLET

        def nvcc(self, version):
            name = "cuda-nvcc-tools"
            return fetch(root / f"cuda{version}", f"{name} {version}.*", only=name)

        def libstdcxx(self, name, version):
            prefix = fetch(root / f"{name}{version}", f"{name} {version}.*", only=name)
            return prefix / "lib" / "libstdc++.so.6"

    yield Parts()
    shutil.rmtree(root)


def test_a_login_node_is_healthy_and_proved(cuda_workspace, outer_environment):
    # The workspace's activation keeps these out.
    outer = {**outer_environment, "CUDA_HOME": "/nowhere", "CXX": "false"}
    found = doctor(cwd=cuda_workspace, env=outer)
    assert found.problems == {}
    assert "can be built here" in found.about("driver-missing")
    assert found.observed["proof"].startswith("compiled, linked and loaded a CUDA extension")
    assert found.observed["archs"] == "9.0"


def test_an_older_driver_is_no_problem_while_no_gpu_needs_ptx(cuda, tmp_path):
    path = cuda.path_with(driver(tmp_path, "NVIDIA A100, 535.104.05, 8.0"))
    found = cuda.doctor("--quick", PATH=path, TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX")
    assert found.problems == {}
    assert "minor-version compatibility" in found.about("driver-too-old")


def test_nvcc_of_another_major_and_an_architecture_that_it_lacks(cuda, parts):
    home = parts.nvcc("13.0")
    found = cuda.doctor("--quick", CUDA_HOME=home, TORCH_CUDA_ARCH_LIST="Volta;9.0")
    assert next(iter(found.problems.items())) == ("cuda-version-mismatch", "error")
    assert "nvcc is 13.0 but torch was built with CUDA 12" in found.about("cuda-version-mismatch")
    assert "`toolpin exec " in found.about("cuda-version-mismatch")
    assert "`toolpin init --torch 2." in found.about("cuda-version-mismatch")
    assert "nvcc 13.0 cannot build for architecture 7.0" in found.about("arch-unsupported")
    assert found.problems["cuda-home-mismatch"] == "warning"
    assert shutil.which("nvcc", path=cuda.variables["PATH"]) in found.about("cuda-home-mismatch")


def test_nvcc_of_another_minor_from_the_path_is_only_a_warning(cuda, parts):
    path = cuda.path_with(parts.nvcc("12.8") / "bin")
    found = cuda.doctor("--quick", PATH=path, CUDA_HOME=None, CUDA_PATH=None)
    assert found.problems == {"cuda-version-mismatch": "warning"}
    assert "`CUDA_HOME` is unset" in found.about("cuda-version-mismatch")


def test_a_malformed_cuda_home_no_arch_list_and_a_stale_lock(cuda, tmp_path):
    home = cuda.variables["CUDA_HOME"]
    for name in ("killed", "building"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "lock").touch()
    with (tmp_path / "building" / "lock").open():
        found = cuda.doctor(
            "--quick",
            CUDA_HOME=f":{home}",
            TORCH_CUDA_ARCH_LIST=None,
            TORCH_EXTENSIONS_DIR=tmp_path,
        )
    assert list(found.problems) == ["cuda-toolkit-missing", "arch-list-empty", "jit-lock-stale"]
    assert "not a list" in found.about("cuda-toolkit-missing")
    assert f"export CUDA_HOME={home}" in found.about("cuda-toolkit-missing")
    assert f"rm {tmp_path}/killed/lock" in found.about("jit-lock-stale")
    assert "building/lock" not in found.about("jit-lock-stale")
    assert (tmp_path / "killed" / "lock").exists()


def test_a_malformed_variable_is_named_and_no_other_part_is_blamed(cuda):
    found = cuda.doctor("--quick", CUDA_HOME=f"{cuda.variables['CUDA_HOME']}/bin/nvcc")
    assert found.problems == {"cuda-toolkit-missing": "error"}
    found = cuda.doctor("--quick", CC=f"{cuda.variables['CC']} -pthread", CXX="")
    assert found.problems == {"host-compiler-missing": "error"}
    assert "takes one program" in found.about("host-compiler-missing")
    assert "`CXX`, but it is empty" in found.about("host-compiler-missing")


def test_condas_target_folder_as_cuda_home_and_a_list_that_torch_rejects(cuda):
    [target] = (cuda.prefix / "targets").iterdir()
    found = cuda.doctor("--quick", CUDA_HOME=target, TORCH_CUDA_ARCH_LIST="8.0,9.0")
    assert found.problems == {"cuda-toolkit-missing": "error", "arch-unsupported": "error"}
    assert "nvcc.profile" in found.about("cuda-toolkit-missing")
    assert "Unknown CUDA arch (8.0,9.0)" in found.about("arch-unsupported")


def test_headers_that_only_nvcc_finds_and_an_old_driver_with_an_old_gpu(cuda, tmp_path):
    found = cuda.doctor(
        "--quick",
        PATH=cuda.path_with(driver(tmp_path, "Tesla K80, 470.82.01, 3.7")),
        CUDA_HOME=cuda.prefix,
        CONDA_PREFIX=None,
        CPATH=None,
    )
    assert "export CPATH=" in found.about("cuda-headers-missing")
    assert "needs driver 525.60.13 or later, not 470.82.01" in found.about("driver-too-old")
    assert "no code for architecture 3.7" in found.about("arch-not-built")
    assert set(found.problems.values()) == {"error"}
    assert "toolpin init" not in found.about("driver-too-old")  # No toolchain runs there.


def test_gcc_looks_right_but_torch_and_nvcc_run_others(cuda, parts, tmp_path):
    old, new = parts.gcc("8"), parts.gcc("16")
    script(tmp_path / "c++", f'exec {old}-g++ "$@"')
    found = cuda.doctor(
        PATH=cuda.path_with(tmp_path), CXX=None, CC=None, NVCC_PREPEND_FLAGS=f"-ccbin={new}-g++"
    )
    assert found.problems == {"host-compiler-too-old": "error", "host-compiler-too-new": "error"}
    assert f"as `CXX` is unset: g++ 8.5.0 (`{tmp_path}/c++`)" in found.about(
        "host-compiler-too-old"
    )
    assert "accepts g++ up to 14" in found.about("host-compiler-too-new")
    assert f"{new}-g++" in found.about("host-compiler-too-new")
    assert found.observed["proof"].startswith("not tried")

    # Only nvcc has an upper limit, and torch gives it `CC`. A newer g++ needs a newer libstdc++.
    found = cuda.doctor(
        "--quick", CXX=f"{new}-g++", CC=f"{old}-gcc", LD_PRELOAD=parts.libstdcxx("libstdcxx", "14")
    )
    assert found.problems == {"host-compiler-too-old": "error", "libstdcxx-too-old": "warning"}
    assert "torch gives `CC` to nvcc: g++ 8.5.0" in found.about("host-compiler-too-old")
    assert "ends at `GLIBCXX_3.4.33`" in found.about("libstdcxx-too-old")


def test_a_libstdcxx_that_torch_cannot_load_with(cuda, parts):
    found = cuda.doctor("--quick", LD_PRELOAD=parts.libstdcxx("libstdcxx-ng", "11.2"))
    assert found.problems == {"libstdcxx-too-old": "error"}
    assert found.about("libstdcxx-too-old").startswith("`import torch` fails: ")
    assert "toolpin" not in found.about("libstdcxx-too-old").splitlines()[-1]


def test_two_runtimes_and_extensions_for_another_cuda(cuda, tmp_path):
    name = f"cuda-cudart_{detect.conda_platform()}"
    [other] = fetch(tmp_path / "other", f"{name} 13.0.*", only=name).glob("targets/*/lib")
    site = cuda.venv(tmp_path / "venv")
    code = 'extern "C" int cudaDeviceSynchronize(); int f() { return cudaDeviceSynchronize(); }'
    cuda.library(site / "newer" / "_C.so", code, other / "libcudart.so.13")
    cuda.library(site / "fitting" / "_C.so", code, "-lcudart")
    cuda.library(site / "future" / "_C.so", code.replace("DeviceSync", "FutureSync"), "-lcudart")
    found = cuda.doctor("--quick", python=tmp_path / "venv", LD_PRELOAD=other / "libcudart.so.13")
    assert found.problems == {"torch-abi-mismatch": "error", "cuda-runtime-conflict": "warning"}
    assert "cudaFutureSynchronize" in found.about("torch-abi-mismatch")
    assert "runtimes of 2 CUDA majors" in found.about("cuda-runtime-conflict")
    assert "newer/_C.so` loads the runtime of CUDA 13" in found.about("cuda-runtime-conflict")
    assert "fitting" not in str(found.findings)


def test_condas_compiler_cannot_use_the_system_pythons_headers(cuda, tmp_path):
    system = Path("/usr/bin/python3")
    name = system.resolve().name
    if not Path(f"/usr/include/{MACHINE}-linux-gnu/{name}/pyconfig.h").exists():
        pytest.skip("needs the headers of a Debian or Ubuntu Python")
    cuda.run(system, "-m", "venv", "--without-pip", tmp_path)
    found = cuda.doctor("--quick", python=tmp_path)
    assert found.problems == {"torch-missing": "error", "python-headers-missing": "error"}
    assert f"`/usr/include/{name}/Python.h` exists, but" in found.about("python-headers-missing")
    assert "pyconfig.h" in found.about("python-headers-missing")
