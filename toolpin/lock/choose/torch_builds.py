"""The builds of torch that each source offers."""

import re

from rattler import MatchSpec, RepoDataRecord

from toolpin.lock.choose.solver import Solver
from toolpin.toolchain import facts
from toolpin.toolchain.model import ATTACHED_TORCH, WHEEL_TORCH, TorchBuild
from toolpin.toolchain.pypi import torch_wheels
from toolpin.toolchain.sources.conda import cuda_of_build


def label(solver: Solver, source: str) -> str:
    """What messages call the source."""
    names = {WHEEL_TORCH: "PyTorch", ATTACHED_TORCH: "the attached environment"}
    return names.get(source, solver.channels.label)


def of(solver: Solver, source: str) -> list[TorchBuild]:
    """Every build that can be locked on the solver's platform, newest first."""
    if source == ATTACHED_TORCH:
        return [solver.attached.build] if solver.attached else []
    if source == WHEEL_TORCH:
        return torch_wheels.builds(solver.channels.platform)
    return _in_channels(solver)


def _in_channels(solver: Solver) -> list[TorchBuild]:
    pythons: dict[str, dict[str | None, set[str]]] = {v: {} for v in solver.versions("pytorch")}
    for record in solver.records("pytorch"):
        if str(record.version) in pythons and re.match("cpu|cuda", str(record.build)):
            cuda = cuda_of_build(str(record.build))
            pythons[str(record.version)].setdefault(cuda, set()).update(_python_of(record))
    return [
        TorchBuild(version, cuda, facts.torch_build_archs(cuda), frozenset(series))
        for version, by_cuda in pythons.items()
        for cuda, series in by_cuda.items()
    ]


def _python_of(record: RepoDataRecord) -> list[str]:
    """The Python series that a torch build is for, if it says."""
    for spec in (MatchSpec(one) for one in record.depends if one.startswith("python")):
        is_python = spec.name.normalized in ("python", "python_abi")
        if is_python and (found := re.search(r"3\.\d+", str(spec.version))):
            return [found[0]]
    return [f"3.{digits}" for digits in re.findall(r"py3(\d+)", str(record.build))[:1]]
