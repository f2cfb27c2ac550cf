"""What the activation needs to know about the machine that it runs on."""

import hashlib
import os
import re
from pathlib import Path

BYTES_PER_JOB = 4 * 2**30
"""nvcc takes 2 to 4 GB for a file that includes torch's headers."""


def cpu_type() -> str:
    """Differs between processors for which `-march=native` would build different code."""
    with open("/proc/cpuinfo", errors="replace") as file:
        first = file.read(8192).split("\n\n")[0]
    kind = re.findall(r"^(?:vendor_id|cpu family|model|flags|Features|CPU part)\s*:.*", first, re.M)
    return hashlib.sha256(repr(kind).encode()).hexdigest()[:8]


def memory(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """The bytes that this process may use: the machine's, or less under Slurm or in a container."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for controller, group in re.findall(r"^\d+:(|memory):/(.*)$", _read(own), re.MULTILINE):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            if (limit := _read(cgroups / controller / folder / name).strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


def jobs(memory_bytes: int, cores: int) -> int:
    return max(1, min(cores, memory_bytes // BYTES_PER_JOB))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
