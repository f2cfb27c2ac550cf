"""The same package under its conda name and its PyPI name; the data is `pypi_names.toml`."""

import functools
import re

from packaging.utils import canonicalize_name

from toolpin import toml

_data = functools.partial(toml.bundled, "toolchain/pypi/pypi_names.toml")


def conda_name(pypi_name: str) -> str:
    name = canonicalize_name(pypi_name)
    renamed: dict[str, str] = {pypi: conda for conda, pypi in _data()["renamed"].items()}
    return renamed.get(name, name)


def provides_module(conda: str) -> bool:
    return conda not in _data()["not-python"]


def is_cuda_runtime(pypi_name: str) -> bool:
    stem = re.sub(r"-cu\d+$", "", canonicalize_name(pypi_name))
    return stem == "cuda-toolkit" or any(stem == one["wheel"] for one in _data()["cuda"].values())


def differing(cuda_major: int | None) -> dict[str, str | None]:
    """The PyPI name of each conda package that has another name there, or none."""
    names: dict[str, str | None] = {**dict.fromkeys(_data()["not-python"]), **_data()["renamed"]}
    for conda, twin in _data()["cuda"].items() if cuda_major else ():
        bare = (cuda_major or 0) >= 13 and not twin.get("suffixed")
        names[conda] = twin["wheel"] + ("" if bare else f"-cu{cuda_major}")
    return names


def cuda_packages() -> list[str]:
    """The conda packages that have a twin among NVIDIA's wheels."""
    return list(_data()["cuda"])
