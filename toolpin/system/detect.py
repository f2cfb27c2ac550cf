"""What this machine has. It is only a default for the target."""

import contextlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from toolpin.system import process
from toolpin.toolchain.arch import Arch, merge_archs
from toolpin.toolchain.gpus import find_arch

SMI_SECONDS = 10


@dataclass(frozen=True)
class Gpus:
    driver: str | None = None
    names: tuple[str, ...] = ()
    archs: tuple[Arch, ...] = ()
    problem: str | None = None
    """Why `nvidia-smi`, although installed, gave no answer."""
    broke_down: bool = False
    """Whether it hung or crashed, rather than say what is wrong."""


def conda_platform() -> str:
    system = "osx" if sys.platform == "darwin" else sys.platform
    machine = platform.machine().lower()
    return f"{system}-{'64' if machine == 'x86_64' else machine}"


def glibc() -> str | None:
    name, version = platform.libc_ver()
    return version if name == "glibc" else None


def gpus(variables: Mapping[str, str] = os.environ, seconds: float = SMI_SECONDS) -> Gpus:
    """Ask `nvidia-smi`, within a bounded time."""
    smi = shutil.which("nvidia-smi", path=variables.get("PATH"))
    if not smi:
        return Gpus(driver=_loaded_driver())

    def query(fields: str) -> process.Outcome:
        command = [smi, f"--query-gpu={fields}", "--format=csv,noheader"]
        return process.run(command, seconds, variables)

    answer = query("name,driver_version,compute_cap")
    if not answer.ok and not answer.mishap:  # Drivers before 510 do not know `compute_cap`.
        answer = query("name,driver_version")
    if answer.mishap:
        return Gpus(_loaded_driver(), problem=f"it {answer.mishap}", broke_down=True)
    rows = re.findall(r"^(.+?), *(\d+\.[\d.]+)(?:, *(\d+\.\d)?.*)?$", answer.output, re.MULTILINE)
    if not answer.ok or not rows:
        said = answer.output.strip().splitlines()
        return Gpus(_loaded_driver(), problem=said[0] if said else f"it {answer.ending}")
    archs = [Arch.parse(number) if number else find_arch(name) for name, _, number in rows]
    names = tuple(dict.fromkeys(name.strip() for name, _, _ in rows))
    return Gpus(rows[0][1], names, merge_archs(arch for arch in archs if arch))


def _loaded_driver() -> str | None:
    with contextlib.suppress(OSError):
        return Path("/sys/module/nvidia/version").read_text().strip() or None
    return None
