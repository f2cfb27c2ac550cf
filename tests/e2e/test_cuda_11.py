"""A real environment with torch 2.0 and the nvcc 11.8 of a toolkit on the machine."""

import shutil

import pytest
from support.doctor import fetch

# In the group of `test_torch_wheel.py`, so that the two never hold their own wheels at one time.
pytestmark = [pytest.mark.e2e, pytest.mark.torch_wheel, pytest.mark.xdist_group("wheel")]


@pytest.fixture(scope="module")
def toolpin(toolpin, tmp_path_factory):
    """With a cache that goes when these tests are done: no others use this torch."""
    own = {"PIXI_CACHE_DIR": tmp_path_factory.mktemp("cache")}
    yield lambda *words, env=None, **options: toolpin(*words, env=own | (env or {}), **options)
    shutil.rmtree(own["PIXI_CACHE_DIR"])


@pytest.fixture(scope="module")
def real(toolpin, cuda_11, tmp_path_factory):
    root = tmp_path_factory.mktemp("cuda-11")
    toolpin("init", "--torch", "2.0.1", "--gpu", "v100", "--nvcc-from", cuda_11, cwd=root)
    yield root
    shutil.rmtree(root)


def test_an_extension_builds(inside, source, built_by_the_lock):
    built_by_the_lock(inside("python", source / "report.py").stdout)


def test_nvcc_finds_the_headers_of_conda_packages(inside, tmp_path):
    (source := tmp_path / "a.cu").write_text("#include <bzlib.h>\n")
    assert "/.pixi/envs/default/include/bzlib.h" in inside("nvcc", "-M", source).stdout


def test_the_built_in_kernels_compile(toolpin, real, inside):
    toolpin("build", cwd=real)
    inside("python", "-c", "from toolpin_kernels import causal_softmax, fused_adam, fused_ema_adam")


def test_a_colleague_names_another_folder(toolpin, real, cuda_11, tmp_path):
    (theirs := tmp_path / "module").symlink_to(cuda_11)
    manifest = (real / "pixi.toml").read_text()
    script = 'readlink "$CONDA_PREFIX/var/toolpin/cuda/bin"; nvcc --version'
    said = toolpin("run", "sh", "-c", script, cwd=real, env={"TOOLPIN_NVCC_FROM": theirs}).stdout
    assert said.startswith(f"{theirs}/bin\n")
    assert "release 11.8" in said
    assert (real / "pixi.toml").read_text() == manifest


def test_another_version_is_refused(toolpin, real, tmp_path):
    [toolkit] = fetch(tmp_path, "cuda-nvcc-impl 13.0.*", "cuda-cudart-dev").glob("targets/*")
    (toolkit / "lib64").symlink_to("lib")
    other = {"TOOLPIN_NVCC_FROM": toolkit}
    done = toolpin("run", "true", cwd=real, env=other, check=False)
    assert done.returncode == 1
    assert "the toolchain was locked with nvcc 11.8" in " ".join(done.stderr.split())
