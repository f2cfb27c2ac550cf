"""After a refusal: the nearest requests that work. The caller says what working means."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from toolpin.system import cuda_toolkit
from toolpin.toolchain import facts
from toolpin.toolchain.model import WHEEL_TORCH, Toolchain
from toolpin.toolchain.pypi import torch_wheels
from toolpin.toolchain.request import PLATFORMS, Request
from toolpin.toolchain.versions import major, minor, release

Accepts = Callable[[Request], Toolchain | None]
"""The toolchain that a request leads to, if it works."""
NO_TOOLKIT = "/"
"""Stands for the folder of a CUDA 11 toolkit on a machine that has none."""


def nearest(request: Request, accepts: Accepts) -> dict[Request, Toolchain]:
    """What keeps the requested torch comes first, and then the closest other request."""
    wheels = request if request.attach else replace(request, torch_from=WHEEL_TORCH)
    for same in dict.fromkeys((request, wheels)):
        if toolchain := accepts(same):
            return {same: toolchain}
    found = {}
    if not request.cpu and not request.nvcc_from:
        with_cuda_11 = replace(wheels, nvcc_from=(cuda_toolkit.find(11) or [NO_TOOLKIT])[0])
        if toolchain := accepts(with_cuda_11):
            found[with_cuda_11] = toolchain
    for relaxed in _relaxations(request):
        if found and relaxed.cpu:
            break
        if toolchain := _closest(relaxed, request, accepts):
            exact = _with_versions(relaxed, request, toolchain)
            # A driver or a version, once named, can change which of the toolchains is the best.
            if toolchain := accepts(exact):
                return found | {exact: toolchain}
    return found


def _closest(relaxed: Request, asked: Request, accepts: Accepts) -> Toolchain | None:
    """A toolchain for `relaxed`; if that gave up the torch, the next newer one, else the best."""
    best, wanted = accepts(relaxed), re.search(r"[\d.]+", asked.torch or "")
    if not best or relaxed.torch or not wanted:
        return best
    first, end = release(minor(wanted[0])), release(minor(best.torch or ""))
    known = {minor(one.version) for one in torch_wheels.builds(PLATFORMS[0])}
    between = sorted((one for one in known if first <= release(one) < end), key=release)
    return next(filter(None, (accepts(replace(relaxed, torch=f"{s}.*")) for s in between)), best)


def _relaxations(request: Request) -> Iterator[Request]:
    """Requests that give up more and more: versions first, since hardware is harder to change."""
    constraints = [name for name in ("gcc", "python", "cuda", "torch") if getattr(request, name)]
    fewer = [
        request.without(*names)
        for count in range(len(constraints) + 1)
        for names in itertools.combinations(constraints, count)
    ]
    yield from fewer[1:]
    for machine in (("driver",), ("glibc",), ("driver", "glibc")):
        if all(getattr(request, name) for name in machine):
            yield from (relaxed.without(*machine) for relaxed in fewer)
    if not request.cpu:
        yield from (Request(cpu=True).over(relaxed) for relaxed in fewer)


def _with_versions(relaxed: Request, asked: Request, toolchain: Toolchain) -> Request:
    """`relaxed`, with the value that works in place of each one that was given up."""
    values = {
        "torch": f"{minor(toolchain.torch or '')}.*",
        "gcc": f"{major(toolchain.gcc or '')}.*",
        "python": f"{minor(toolchain.python or '')}.*",
        "glibc": relaxed.target("").glibc,
    }
    if toolchain.torch_cuda:
        values |= {
            "cuda": f"{toolchain.torch_cuda}.*",
            "driver": facts.driver_floor(toolchain.torch_cuda),
        }
    given_up = {n: v for n, v in values.items() if getattr(asked, n) and not getattr(relaxed, n)}
    return replace(relaxed, **given_up)  # type: ignore[arg-type]
