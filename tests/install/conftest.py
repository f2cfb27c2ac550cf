import shutil

import pytest
from support.channel import Channel, Package, standard_packages

from toolpin.resolver.sources.conda import CUDA_EXTRAS, TOOL_EXTRAS


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    packages = [one for one in standard_packages() if one.name not in ("python", "setuptools")]
    for package in packages:
        if package.name == "pytorch":
            package.files = {"lib/python3.12/site-packages/torch.py": "ORIGIN = 'conda'\n"}
    packages += [Package(name, "1.0") for name in (*CUDA_EXTRAS, *TOOL_EXTRAS, "ccache")]
    packages += [Package("torchvision", "0.25.0", depends=["pytorch 2.10.*"])]
    channel = Channel(tmp_path_factory.mktemp("channel"), packages)
    return channel, tmp_path_factory.mktemp("cache")


@pytest.fixture
def with_python(project, world):
    """Lock `project` with a real Python and setuptools, a made-up toolchain and a given index."""
    channel, cache = world
    project.variables["PIXI_CACHE_DIR"] = str(cache)

    def lock(index):
        if not (locked := cache / "locked").exists():
            project("init", locked, "-c", channel.url, "-c", "conda-forge", "--gpu", "h100")
        shutil.copytree(locked, project.root, dirs_exist_ok=True)
        project.edit("[tasks]", f'[pypi-options]\nindex-url = "{index.url}"\n\n[tasks]')
        return project

    return lock
