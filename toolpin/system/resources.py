"""What the activation needs to know about the machine that it runs on."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

BYTES_PER_JOB = 4 * 2**30
"""nvcc takes 2 to 4 GB for a file that includes torch's headers."""
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cpu_type() -> str:
    """Differs between processors for which `-march=native` would build different code."""
    with open("/proc/cpuinfo", errors="replace") as file:
        first = file.read(8192).split("\n\n")[0]
    kind = re.findall(r"^(?:vendor_id|cpu family|model|flags|Features|CPU part)\s*:.*", first, re.M)
    return hashlib.sha256(repr(kind).encode()).hexdigest()[:8]


def memory(cgroups: Path = _CGROUPS, own: Path = _MEMBERSHIP) -> int:
    """The bytes that this process may use: the machine's, or less under Slurm or in a container."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _groups("memory", cgroups, own):
        # Above `high` the kernel kills nothing, but slows every process down.
        names = ("max", "high", "limit_in_bytes")
        limits += _numbers(*(_read(folder / f"memory.{name}") for name in names))
    # Slurm does not always enforce an allocation through a cgroup. It counts in MiB.
    for_each_core = [one * cores(cgroups, own) for one in _slurm("MEM_PER_CPU")]
    return min([*limits, *(one * 2**20 for one in (*_slurm("MEM_PER_NODE"), *for_each_core))])


def cores(cgroups: Path = _CGROUPS, own: Path = _MEMBERSHIP) -> int:
    """How many cores this process may keep busy."""
    limits = [len(os.sched_getaffinity(0)), *_slurm("CPUS_ON_NODE"), *_slurm("CPUS_PER_TASK")]
    for folder in _groups("cpu", cgroups, own):
        old = (_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        if len(share := _numbers(*_read(folder / "cpu.max").split(), *old)) == 2:
            limits.append(-(-share[0] // share[1]))
    return min(limits)


def jobs(memory_bytes: int, cores: int, each: int = BYTES_PER_JOB) -> int:
    return max(1, min(cores, memory_bytes // each))


def given_jobs(text: str) -> int:
    """The number in a `MAX_JOBS`, or 0 if it has none."""
    return int(text) if text.isdecimal() else 0


def room() -> int:
    """How many usual compiles this machine runs at once."""
    return jobs(memory(), cores())


def _groups(controller: str, cgroups: Path, own: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in either version."""
    for names, group in re.findall(r"^\d+:([\w,]*):/(.*)$", _read(own), re.MULTILINE):
        if not names or controller in names.split(","):
            yield from (cgroups / names / one for one in (Path(group), *Path(group).parents))


def _slurm(name: str) -> list[int]:
    return _numbers(os.environ.get(f"SLURM_{name}", ""))


def _numbers(*texts: str) -> list[int]:
    """The positive ones. Anything else stands for no limit."""
    return [int(text) for text in texts if text.strip().isdecimal() and int(text)]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
