"""A real environment with PyTorch's own wheel."""

import json
import subprocess

import pytest

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("wheel")]


@pytest.fixture
def real(wheel_workspace):
    return wheel_workspace


def test_the_compilers_and_python_add_little(real):
    command = ["du", "-sb", "--exclude=site-packages", real / ".pixi/envs/default"]
    assert int(subprocess.check_output(command).split()[0]) < 1.5e9


def test_cmake(toolpin, real, inside, source, tmp_path, built_by_the_lock):
    toolpin("add", "cmake", cwd=real)
    inside("cmake", "-S", source, "-B", tmp_path / "build")
    inside("cmake", "--build", tmp_path / "build", "--parallel", "2")
    built_by_the_lock(inside("python", source / "report.py", tmp_path / "build").stdout)


def test_torch_loads_the_locked_cxx_runtime(real, inside):
    maps = inside("python", "-c", "import torch; print(open('/proc/self/maps').read())").stdout
    [library] = {line.split()[-1] for line in maps.splitlines() if "libstdc++" in line}
    assert library.startswith(str(real))


def test_plain_pixi_builds_from_the_two_files_alone(built_by_plain_pixi):
    assert built_by_plain_pixi["doubled"] == [2.0, 5.0]
    assert built_by_plain_pixi["nvcc"] == built_by_plain_pixi["headers"]
    assert built_by_plain_pixi["own_runtimes"] == [True]


def test_doctor_and_verify_find_nothing(toolpin, real):
    report = json.loads(toolpin("doctor", "--json", cwd=real).stdout)
    assert [one for one in report["findings"] if one["severity"] != "note"] == []
    toolpin("verify", cwd=real)
