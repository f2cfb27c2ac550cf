"""Locking PyTorch's own wheels."""

import json
import shutil

import pytest
from support import channel as fake
from support.index import publish, wheel
from support.server import serve
from support.wheels import from_pypi, publish_pypi, toolchain

WHEEL = ("init", "--torch-from", "pypi", "--gpu", "a100")


def parts(project, *names):
    found = toolchain(project)
    return [found[name] for name in names]


def test_a_wheel_gets_compilers_that_fit_and_no_second_copy_of_cuda(with_pypi):
    with_pypi(*WHEEL, "--torch", "2.4")
    assert parts(with_pypi, "torch", "torch_from", "torch_cuda", "nvcc", "gcc") == (
        ["2.4.0", "pypi", "12.1", "12.1.105", "12.4.0"]
    )
    assert from_pypi(with_pypi)["nvidia-cuda-runtime-cu12"] == "12.1.1"
    lock = with_pypi.lock.read_text()
    assert "libcublas" not in lock
    assert "pytorch-" not in lock
    with_pypi("lock", "--check")


def test_a_plain_init_stays_with_conda_and_a_workspace_keeps_its_source(with_pypi):
    with_pypi("init", "--gpu", "a100")
    assert parts(with_pypi, "torch_from") == ["conda"]
    assert "--torch-from pypi" in with_pypi.refuses("init", "--torch", "2.4")
    with_pypi(*WHEEL, "--torch", "2.4")
    with_pypi("init", "--torch", "2.10")
    assert parts(with_pypi, "torch", "torch_from") == ["2.10.0", "pypi"]
    with_pypi("init", "--torch-from", "conda")
    assert parts(with_pypi, "torch_from") == ["conda"]
    assert from_pypi(with_pypi) == {}


def test_a_torch_that_conda_lacks_is_taken_as_a_wheel_and_announced(with_pypi):
    said = with_pypi("init", "--torch", "2.4", "--gpu", "a100").stderr
    assert "so torch is PyTorch's own wheel" in " ".join(said.split())
    assert parts(with_pypi, "torch", "torch_from") == ["2.4.0", "pypi"]


@pytest.mark.parametrize(("tag", "cuda"), [("cu121", "12.1"), ("cpu", None)])
def test_other_builds_and_their_companions_come_from_pytorchs_index(with_pypi, indexes, tag, cuda):
    with_pypi("init", "--torch-from", "pypi", "--torch", f"2.5.1+{tag}")
    with_pypi("add", "--pypi", "torchvision")
    locked = from_pypi(with_pypi)
    assert (locked["torch"], locked["torchvision"]) == (f"2.5.1+{tag}", f"0.20.1+{tag}")
    assert parts(with_pypi, "torch_cuda") == [cuda]
    assert f"{indexes.url}/whl/{tag}/torch/" in with_pypi.lock.read_text()
    with_pypi("lock", "--check")
    with_pypi("init", "--torch", "2.10", "--cuda", "12.8", "--gpu", "a100")
    assert from_pypi(with_pypi)["torchvision"] == "0.25.0"


@pytest.mark.parametrize(
    ("flags", "locked", "companion"),
    [
        (("--torch", "2.9.1", "--cuda", "12.8"), "2.9.1+cu128", "0.24.1"),
        (("--torch", "2.14.1", "--driver", "560.35"), "2.14.1+cu126", "0.29.1+cu126"),
    ],
)
def test_cuda_builds_for_arm_come_from_pytorchs_index(project, tmp_path, flags, locked, companion):
    arm, tag = "linux-aarch64", "cp312-cp312-manylinux_2_28_aarch64"
    public, _, build = locked.partition("+")
    packages = [*fake.basics(platform=arm), *fake.gcc("13.3.0", arm)]
    packages += [*fake.cuda("12.6.85", platform=arm), *fake.cuda("12.8.93", platform=arm)]
    tools = [wheel(name, "75.0") for name in ("setuptools", "pip", "wheel")]
    for folder, torch, version in (
        ("simple", public, companion.partition("+")[0]),
        (f"whl/{build}", locked, companion),
    ):
        vision = wheel("torchvision", version, [f"torch=={public}"], tag=tag)
        publish(tmp_path / folder, [*tools, vision, wheel("torch", torch, tag=tag)])
    channel = fake.Channel(tmp_path / "channel", packages)
    with serve(tmp_path) as server:
        project.variables["TOOLPIN_TORCH_INDEX"] = f"{server.url}/whl"
        project.manifest.write_text(
            f'[workspace]\nchannels = ["{channel.url}"]\nplatforms = ["{arm}"]\n\n'
            f'[pypi-options]\nindex-url = "{server.url}/simple"\n'
        )
        project("init", "--torch-from", "pypi", "--platform", arm, "--gpu", "gh200", *flags)
        project("add", "--pypi", "torchvision")
        project("lock", "--check")
    assert from_pypi(project)["torch"] == locked
    for name in ("torch", "torchvision"):
        assert f"{server.url}/whl/{build}/{name}/" in project.lock.read_text()


def test_the_build_that_pypi_has_needs_no_other_index(with_pypi, indexes):
    indexes.requests.clear()
    with_pypi.adopt("torch==2.4.0+cu121\n")
    assert from_pypi(with_pypi)["torch"] == "2.4.0"
    assert not [path for path in indexes.requests if path.startswith("/whl")]


def test_an_index_without_the_build_is_named(with_pypi):
    said = with_pypi.refuses(*WHEEL, "--torch", "2.4.0+cu124")
    assert "/whl/cu124` has no `torch 2.4.0+cu124`" in said


def test_a_release_newer_than_the_data_is_read_from_its_metadata(with_pypi, indexes, tmp_path):
    publish_pypi(tmp_path / "simple")
    runtime = wheel("nvidia-cuda-runtime", "13.0.96")
    torch = wheel("torch", "2.99.0", ["nvidia-cuda-runtime==13.0.96"])
    publish(tmp_path / "simple", [runtime, torch])
    with serve(tmp_path) as server:
        with_pypi.edit(f"{indexes.url}/simple", f"{server.url}/simple")
        said = with_pypi(*WHEEL, "--torch", "2.99").stderr
        assert parts(with_pypi, "torch", "torch_cuda", "nvcc") == ["2.99.0", "13.0", "13.0.88"]
    assert "warning: torch 2.99" in said


def test_the_other_commands_serve_a_wheel(with_pypi, tmp_path):
    with_pypi(*WHEEL, "--torch", "2.4")
    old, key = shutil.copy(with_pypi.lock, tmp_path), with_pypi("cache", "key").stdout
    kernels = with_pypi("cache", "key", "--kernels").stdout.rpartition("-")[0]
    assert json.loads(with_pypi("update", "--json").stdout)["changes"] == []
    with_pypi.edit('torch = "2.4"', 'torch = ">=2.4,<2.6"')
    with_pypi("update", "torch")
    assert "2.4.0 -> 2.5.1" in " ".join(with_pypi("diff", old).stdout.split())
    assert with_pypi("cache", "key").stdout != key
    assert not with_pypi("cache", "key", "--kernels").stdout.startswith(kernels)
    rows = json.loads(with_pypi("matrix", "--json").stdout)["toolchains"]
    assert {"2.4.0", "2.10.0"} <= {row["torch"] for row in rows if row["torch_from"] == "pypi"}
    assert "torch-2.5.1-cp312" in with_pypi("export", "conda-lock").stdout


@pytest.mark.parametrize("torch", ["2.4", "2.5.1+cu121"])
def test_a_lone_lock_is_recreated(with_pypi, tmp_path, torch):
    with_pypi(*WHEEL, "--torch", torch)
    with_pypi("add", "--pypi", "plain<2")
    with_pypi("init", there := tmp_path / "there", "--from", with_pypi.lock, "--gpu", "a100")
    assert (there / "pixi.lock").read_text() == with_pypi.lock.read_text()
    assert json.loads(with_pypi("info", "--json", cwd=there).stdout)["toolchain"] == (
        toolchain(with_pypi)
    )
    with_pypi("lock", "--check", cwd=there)
    with_pypi("init", "--torch", "2.10", "--cuda", "12.8", cwd=there)
