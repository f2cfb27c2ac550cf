"""The variables that tell a package's build what to compile, and how much at once."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from toolpin.documents.manifest.known_packages import Extension
from toolpin.system import clean_env, resources, slurm
from toolpin.toolchain.model import Toolchain


@dataclass(frozen=True)
class Parallelism:
    jobs: int
    threads: int
    """For one nvcc. Each thread compiles for one architecture, and takes the memory of a job."""

    @classmethod
    def of(
        cls, variables: Mapping[str, str], entry: Extension, toolchain: Toolchain
    ) -> "Parallelism":
        room = resources.jobs(resources.memory(), resources.cores(), int(entry.memory * 2**30))
        is_remote = slurm.is_chosen() and entry.launcher
        room = slurm.jobs() if is_remote else room
        given = variables.get("MAX_JOBS", "")
        is_users = "MAX_JOBS" in clean_env.scrub(os.environ)
        is_users |= given != str(slurm.default_jobs())
        jobs = (resources.given_jobs(given) or room) if is_users else room
        return cls(jobs, 1 if is_remote else max(1, min(len(toolchain.archs), room // jobs)))

    @property
    def variables(self) -> dict[str, str]:
        return {
            "MAX_JOBS": str(self.jobs),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(self.jobs),
            "NVCC_THREADS": str(self.threads),
        }


def switches(
    variables: Mapping[str, str],
    entry: Extension,
    toolchain: Toolchain,
    limits: Parallelism,
) -> dict[str, str]:
    """The customary ones, then the entry's. A variable that the user has set keeps its value."""
    chosen = of_all({entry.name: entry}, toolchain, str(limits.jobs))
    outer = clean_env.scrub(os.environ)
    # The activation's own variables, such as the architectures, are not the user's.
    kept = [
        name for name in chosen if name in variables and (name in outer or name not in entry.env)
    ]
    return chosen | {name: variables[name] for name in kept}


def for_debugging(variables: Mapping[str, str], *, has_launcher: bool) -> dict[str, str]:
    """What the launcher cannot see to."""
    added = {"CFLAGS": "-g", "CXXFLAGS": "-g", "NVCC_APPEND_FLAGS": "-g -lineinfo"}
    flags = {name: f"{variables.get(name, '')} {more}" for name, more in added.items()}
    return {"SKBUILD_INSTALL_STRIP": "false"} | ({} if has_launcher else flags)


def of_all(
    entries: Mapping[str, Extension], toolchain: Toolchain, jobs: str = "{jobs}"
) -> dict[str, str]:
    """Those of every entry. For builds that others start, `{jobs}` is left for the activation."""
    chosen = {"FORCE_CUDA": "1"} if toolchain.nvcc else {}
    for entry in entries.values():
        chosen |= {**(entry.cuda_env if toolchain.nvcc else {}), **entry.env}
    names = [f"{arch.major}.{arch.minor}" for arch in toolchain.archs]
    numbers = [name.replace(".", "") for name in names]
    fields = {
        "{archs}": ";".join(names),
        "{sms}": ";".join(numbers),
        "{sms,}": ",".join(numbers),
        "{jobs}": jobs,
    }
    for field, text in fields.items():
        chosen = {name: value.replace(field, text) for name, value in chosen.items()}
    return chosen
