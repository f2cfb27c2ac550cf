"""The `init` that a refused `add` offers must lead to a toolchain that takes the package."""

import pytest
from support.channel import Channel, Package, standard_packages
from support.wheels import follow, toolchain

NEEDS = {
    "old-compiler": "gxx_impl_linux-64 <14",
    "new-cuda": "cuda-version >=13",
    "old-python": "python <3.12",
}


@pytest.fixture(scope="module")
def picky(tmp_path_factory):
    packages = [Package(name, "1.0", depends=[need]) for name, need in NEEDS.items()]
    return Channel(tmp_path_factory.mktemp("picky"), [*standard_packages(), *packages])


@pytest.fixture
def start(with_pypi, picky):
    return lambda *flags: with_pypi("init", "-c", picky.url, *flags)


@pytest.mark.parametrize(
    ("name", "flags", "part", "version"),
    [
        ("new-cuda", [], "nvcc", "13.0.88"),
        ("new-cuda", ["--cuda", "12", "--gcc", "13"], "nvcc", "13.0.88"),
        ("old-python", ["--torch", "2.10"], "torch", "2.10.0"),
    ],
)
def test_a_conda_package_is_offered_its_toolchain(project, start, name, flags, part, version):
    start("--gpu", "a100", *flags)
    follow(project, project.refuses("add", name))
    assert toolchain(project)[part] == version


def test_an_offer_of_another_compiler_keeps_the_locked_torch(project, start):
    start("--cpu", "--torch", "2.10")
    project.edit('torch = "2.10"\n', "")
    follow(project, project.refuses("add", "old-compiler"))
    assert [toolchain(project)[part] for part in ("torch", "gcc")] == ["2.10.0", "13.3.0"]


def test_no_toolchain_is_offered_where_none_would_help(with_pypi):
    with_pypi("init", "--gpu", "b200", "--cuda", "13")
    assert "toolpin init" not in with_pypi.refuses("add", "--pypi", "attention")
