"""How long compiling a package takes on this machine."""

import os
from pathlib import Path

from toolpin import console
from toolpin.build import store
from toolpin.build.packages.switches import Parallelism
from toolpin.documents.manifest.known_packages import Extension
from toolpin.system import clean_env, resources, slurm
from toolpin.toolchain.model import Toolchain


def of(entry: Extension, toolchain: Toolchain, home: Path | None = None) -> str | None:
    """Such as `about 2 h 30 min on this machine, with 2 jobs`.

    `None` if that is not known, or if `home`, the package's folder in the store, has a build.
    """
    # The catalogue's figures are for builds with CUDA.
    is_known = entry.cpu_minutes and (toolchain.nvcc or "cpu-minutes" in entry.own_keys)
    if not is_known or slurm.is_chosen() or (home and store.find(home, lambda record: True)):
        return None
    limits = Parallelism.of(clean_env.scrub(os.environ), entry, toolchain)
    jobs = min(limits.jobs, entry.files or limits.jobs)
    archs = len({one.capability for one in toolchain.archs}) or 1
    minutes = entry.cpu_minutes * archs / min(jobs * limits.threads, resources.cores())
    step = 10 if minutes > 60 else 1
    time = console.duration(60 * step * max(1, round(minutes / step))).removesuffix(" 0 min")
    return f"about {time} on this machine, with {jobs} job{'s' * (jobs > 1)}"
