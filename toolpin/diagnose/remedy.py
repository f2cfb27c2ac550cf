"""The `toolpin init` line that gives a machine a toolchain that works."""

from collections.abc import Iterable
from dataclasses import replace

from toolpin.diagnose import causes
from toolpin.host import cuda_toolkit
from toolpin.toolchain import facts
from toolpin.toolchain.model import Target
from toolpin.toolchain.request import PORTABLE_GLIBC, Request
from toolpin.toolchain.rules import Finding
from toolpin.toolchain.versions import minor, release

OLDEST_NVCC = "12.0"
"""The oldest nvcc on conda-forge."""


def init_line(target: Target, *, cpu: bool = False) -> str | None:
    """Return a `toolpin init` command for `target`. It pins no package, so it stays valid."""
    glibc = (
        target.glibc if target.glibc and release(target.glibc) < release(PORTABLE_GLIBC) else None
    )
    if cpu:
        return f"toolpin init {Request(cpu=True, glibc=glibc).flags()}"
    floor = facts.driver_floor(OLDEST_NVCC) or "0"
    if target.driver and not facts.driver_is_at_least(target.driver, floor):
        return _with_cuda_11(Request(arch=target.archs, driver=target.driver, glibc=glibc))
    rows = [facts.cuda(v) for v in facts.versions("cuda") if release(v) >= release(OLDEST_NVCC)]
    names = {arch.name for arch in target.archs}
    if not any(row and names <= row.archs for row in rows):
        return None
    request = Request(arch=target.archs, driver=target.driver, glibc=glibc)
    return f"toolpin init {request.flags()}".strip()


def _with_cuda_11(request: Request) -> str | None:
    """For a driver that runs no CUDA 12: a line that takes nvcc from this machine's toolkit."""
    folder, nvcc = cuda_toolkit.find(11) or (None, "11.0")
    row, floor = facts.cuda(minor(nvcc)), facts.driver_floor(nvcc) or "0"
    fits = row and {arch.name for arch in request.archs} <= row.archs
    if not (folder and fits and facts.driver_is_at_least(request.driver or "0", floor)):
        return None
    return f"toolpin init {replace(request, nvcc_from=folder).flags()}"


def offering(findings: Iterable[Finding], line: str | None) -> list[Finding]:
    """Add `line` to the fix of each finding that a locked toolchain would fix."""
    return [
        replace(finding, fix=f"{finding.fix}\nor lock a toolchain that works: `{line}`")
        if line and finding.severity != "note" and causes.known()[finding.cause].lockable
        else finding
        for finding in findings
    ]
