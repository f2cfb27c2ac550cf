"""Wheels that cannot load beside the locked torch."""

import pytest
from support.index import wheel
from support.wheels import LINUX, follow, from_pypi, toolchain


def test_an_old_abi_wheel_is_refused_beside_condas_torch(with_pypi):
    text = "torch==2.5.1\nattention==1.0\n"
    said = with_pypi.adopt(text, "--torch-from", "conda", run=with_pypi.refuses)
    assert "`attention 1.0` was built for a torch with the old C++ ABI" in said
    follow(with_pypi, said)
    assert toolchain(with_pypi)["torch_from"] == "pypi"
    assert from_pypi(with_pypi)["attention"] == "1.0"


@pytest.mark.parametrize(
    ("local", "why"),
    [
        ("cu12torch2.4cxx11abifalse", "was built for torch 2.4, not 2.5.1"),
        ("cu11torch2.5cxx11abifalse", "was built for CUDA 11"),
        ("cu12torch2.5cxx11abitrue", "was built for a torch with the C++11 ABI"),
        ("pt24cu124", "was built for torch 2.4"),
        ("cu12torch2.5cxx11abifalse", None),
    ],
)
def test_a_wheel_that_names_its_torch(with_pypi, local, why):
    with_pypi.adopt("torch==2.5.1\n")
    file = wheel("fast", f"1.0+{local}", ["torch"], tag=f"cp312-cp312-{LINUX}")
    (with_pypi.root / file.name).write_bytes(file.data)
    if why:
        assert why in with_pypi.refuses("add", "--pypi", f"./{file.name}")
    else:
        with_pypi("add", "--pypi", f"./{file.name}")
        assert from_pypi(with_pypi)["fast"] == f"1.0+{local}"


def test_cuda_bindings_follow_the_toolchains_major(with_pypi):
    with_pypi.adopt("torch==2.5.1\ncuda-bindings>=12.8\n")
    assert from_pypi(with_pypi)["cuda-bindings"] == "12.9"
