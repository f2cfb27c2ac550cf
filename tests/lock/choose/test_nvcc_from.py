"""CUDA 11, with nvcc from a toolkit on the machine or from another channel."""

import json
import shlex

import pytest
from support.channel import Channel, Package, program
from support.server import serve
from support.wheels import follow, from_pypi, toolchain

from toolpin.diagnose import remedy
from toolpin.toolchain.arch import parse_archs
from toolpin.toolchain.model import Target

OLD = ("init", "--torch", "2.0.1", "--torch-from", "pypi", "--gpu", "a100")


def test_a_refusal_names_the_flag_and_the_nearest_cuda_12(with_pypi):
    said = with_pypi.refuses("init", "--torch", "2.5.1+cu118", "--gpu", "a100")
    assert "--nvcc-from" in said
    follow(with_pypi, said)
    assert (toolchain(with_pypi)["torch"], toolchain(with_pypi)["nvcc"][:2]) == ("2.5.1", "12")


def test_a_conda_file_that_needs_cuda_11_is_told_so(with_pypi):
    text = "dependencies:\n- pytorch=2.0.1\n- torchvision\n"
    said = with_pypi.adopt(text, name="environment.yml", run=with_pypi.refuses)
    assert "no nvcc before 12" in said
    assert "--nvcc-from" in said
    assert "--cpu" not in said


def test_a_channel(with_pypi, tmp_path):
    files = {"bin/nvcc": program("nvcc 11.8"), "nvvm/bin/cicc": ""}
    packages = [
        Package("cuda-nvcc", "11.8.89", files=files),
        Package("cuda-cudart-dev", "11.8.89", files={"include/cuda_runtime.h": ""}),
        Package("left-pad", "9.0"),
    ]
    with serve(Channel(tmp_path / "other", packages).folder) as server:
        with_pypi(*OLD, "--nvcc-from", server.url)
        with_pypi("add", "left-pad")
        assert "left-pad-2.0" in with_pypi.lock.read_text()
        chosen = toolchain(with_pypi)
        assert (chosen["nvcc"], chosen["gcc"]) == ("11.8.89", "11.4.0")
        with_pypi("init", there := tmp_path / "there", "--from", with_pypi.lock, "--gpu", "a100")
        assert json.loads(with_pypi("info", "--json", cwd=there).stdout)["toolchain"] == chosen


def test_a_folder_that_is_no_toolkit(with_pypi, tmp_path):
    assert "is not a CUDA toolkit" in with_pypi.refuses(*OLD, "--nvcc-from", tmp_path)


@pytest.mark.e2e
def test_a_toolkit_on_the_machine_is_offered_and_recorded(with_pypi, cuda_11, tmp_path):
    said = with_pypi.refuses(
        "init", "--gpu", "v100", "--driver", "515.86.01", env={"CUDA_HOME": cuda_11}
    )
    assert f"--nvcc-from {cuda_11}" in said
    with_pypi.adopt("torch==2.0.1\nnumpy\n", "--nvcc-from", cuda_11)
    chosen = toolchain(with_pypi)
    assert (chosen["nvcc"], chosen["gcc"]) == ("11.8.89", "11.4.0")
    assert from_pypi(with_pypi)["numpy"] == "1.26.4"
    assert "cuda-nvcc" not in with_pypi.lock.read_text()

    restore = ("init", there := tmp_path / "there", "--from", with_pypi.lock, "--gpu", "a100")
    assert "`--nvcc-from DIR`" in with_pypi.refuses(*restore)
    with_pypi(*restore, "--nvcc-from", cuda_11)
    assert json.loads(with_pypi("info", "--json", cwd=there).stdout)["toolchain"] == chosen


@pytest.mark.e2e
def test_advice_for_an_old_driver_uses_the_machines_toolkit(with_pypi, cuda_11, monkeypatch):
    target = Target(driver="515.86.01", archs=parse_archs(["7.0"]))
    monkeypatch.setenv("CUDA_HOME", str(cuda_11))
    with_pypi(*shlex.split(remedy.init_line(remedy.Evidence(target)))[1:])
    assert toolchain(with_pypi)["torch_cuda"].startswith("11.")
