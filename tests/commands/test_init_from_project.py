"""`toolpin init --from`, on the generated channel."""

import json

import pytest
from support.channel import Channel, Package, standard_packages

from toolpin.exchange import projects

ENVIRONMENT = """\
channels: [pytorch, nvidia, defaults]
dependencies:
  - _libgcc_mutex=0.1=main
  - python=3.11.4=h0_0
  - pytorch=2.5.1=py3.11_cuda12.6_0
  - pytorch-cuda=12.6=h0_0
  - setuptools=72.1.0=py311_0
  - left-pad=1.0=h9_9
"""


@pytest.fixture
def init(project, channel):
    def arguments(name, text, encoding="utf-8"):
        (project.root / name).write_text(text, encoding)
        return "init", "--from", name, "--channel", channel.url, "--torch-from", "conda"

    return arguments


def toolchain(project):
    return json.loads(project("info", "--json").stdout)["toolchain"]


def test_a_conda_export_is_locked_and_accounted_for(project, init):
    said = " ".join(project(*init("old.yml", ENVIRONMENT)).stderr.split())
    chosen = toolchain(project)
    assert (chosen["torch"], chosen["nvcc"], chosen["python"]) == ("2.5.1", "12.6.85", "3.11.9")
    assert "left-pad-1.0-" in project.lock.read_text()
    assert "`channel pytorch`" in said
    assert "`setuptools=72.1.0=py311_0`" in said
    project("lock", "--check")


def test_a_freeze_saved_by_powershell(project, init):
    text = "nvidia-cublas-cu12==12.1.3.1\r\nsympy==1.13.1\r\ntorch==2.5.1+cpu\r\n"
    project(*init("frozen.txt", text, "utf-16"))
    chosen = toolchain(project)
    assert (chosen["torch"], chosen["torch_cuda"]) == ("2.5.1", None)
    assert "nvidia" not in project.manifest.read_text()


def test_conda_serves_a_build_that_pytorchs_index_cannot(with_pypi):
    nowhere = {"TOOLPIN_TORCH_INDEX": (with_pypi.root / "none").as_uri()}
    (with_pypi.root / "requirements.txt").write_text("torch==2.5.1+cpu\n")
    said = with_pypi("init", "--from", "requirements.txt", env=nowhere).stderr
    assert "so torch comes from conda" in said
    assert toolchain(with_pypi)["torch_from"] == "conda"


def test_flags_go_before_the_file(project, init):
    project(*init("requirements.txt", "torch==2.5.1+cu118\n"), "--cuda", "12.6")
    chosen = toolchain(project)
    assert (chosen["torch"], chosen["nvcc"]) == ("2.5.1", "12.6.85")


def test_an_unreadable_line_writes_nothing(project, init):
    said = project.refuses(*init("requirements.txt", "torch\nnumpy=1.26\n"))
    assert "`requirements.txt`, line 2" in said
    assert "`numpy==1.26`" in said


def test_a_cuda_that_has_no_build_gives_way_to_its_major(project, init):
    said = project(*init("requirements.txt", "torch==2.10.0+cu128\n")).stderr
    assert "nothing fits the file's CUDA 12.8" in said
    assert json.loads(project("info", "--json").stdout)["toolchain"]["torch_cuda"] == "12.9"


def test_of_lines_with_markers_the_chosen_pythons_counts(project, tmp_path):
    numpys = [Package("numpy", version) for version in ("1.26.4", "2.2.1")]
    channel = Channel(tmp_path / "channel", [*standard_packages(), *numpys])
    (project.root / "requirements.txt").write_text(
        "torch==2.5.1\n"
        "numpy==1.26.4; python_version < '3.12'\n"
        "numpy==2.2.1; python_version >= '3.12'\n"
    )
    flags = ("-c", channel.url, "--from", "requirements.txt", "--torch-from", "conda")
    said = project("init", *flags).stderr
    assert "it is not for Python 3.11" in " ".join(said.split())
    assert "/numpy-1.26.4-" in project.lock.read_text()


def test_a_withdrawn_torchvision_gives_way_to_its_second_release(tmp_path):
    (file := tmp_path / "requirements.txt").write_text("torch==2.0.0\ntorchvision==0.15.0\n")
    adopted = projects.read_project(file, file.read_bytes(), tmp_path, tmp_path, "pypi")
    assert adopted.pypi == ["torchvision==0.15.1"]
