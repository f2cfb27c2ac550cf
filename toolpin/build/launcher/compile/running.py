"""Running the real compiler in a slot, and again with fewer others if it runs out of memory."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from typing import NamedTuple

from toolpin.build.launcher import search
from toolpin.build.launcher.compile.neutral_paths import NeutralPaths
from toolpin.build.launcher.compile.slots import Slots
from toolpin.build.launcher.exit_code import exit_code

VARIABLE = "TOOLPIN_COMPILE"
"""It has the `Job`. A compiler inherits it, by which an inner launcher knows of the outer."""
NATIVE = "=toolpin-native"
"""What ccache sees in place of `=native`."""
_KILLED = re.compile(
    rb"Killed signal terminated|due to signal 9\b|^Killed$|: Killed\b|std::bad_alloc"
    rb"|[Oo]ut of memory|[Mm]emory allocation failure|virtual memory exhausted",
    re.MULTILINE,
).search


class Job(NamedTuple):
    prefix: str
    slots: str
    """Empty for a compile that needs none."""
    limits: str
    jobs: int
    threads: int
    listing: str
    """The file in which the compiler lists its headers for ccache. Empty without ccache."""
    neutral: list[str]
    outcome: str
    """The file that gets the seconds of the last try, and what had to be changed."""
    quicker: list[str]
    """Flags that spend memory to save time. They change no result, so ccache does not see them."""
    files: int
    """About how many the build has, if this one may use a precompiled header. Otherwise 0."""


def main(*given: str) -> int:
    job = Job(*json.loads(os.environ[VARIABLE]))
    paths, variables = NeutralPaths(job.neutral), dict(os.environb)
    words = (os.fsencode(word.replace(NATIVE, "=native")) for word in given)
    command = [os.fsdecode(paths.real(word)) for word in words]
    for name in variables.keys() & map(os.fsencode, search.PATH_VARIABLES):
        os.environb[name] = paths.real(variables[name])
    code, said, started = _until_it_fits(job, command)
    if job.listing and not code:
        said += search.mark(command, job.listing, job.prefix, started)
        paths.change_depfile(job.listing, paths.of_text)
    sys.stderr.buffer.write(paths.of_text(said))
    return code


def _until_it_fits(job: Job, command: list[str]) -> tuple[int, bytes, int]:
    """The exit code, the messages, and when the last try began."""
    slots, threads, changes = Slots(job.slots, job.jobs, job.limits), job.threads, list[str]()
    while True:
        if job.slots:
            with slots.one() as jobs:
                has_room = jobs == job.jobs and not changes
                quicker = job.quicker if has_room else []
                done = _precompiled(job, command + quicker) if job.files and has_room else None
                code, said, started = done or _once(command + quicker, threads if has_room else 1)
        else:
            (code, said, started), jobs, threads = _once(command, 1), 1, 1
        is_killed = code == exit_code(-signal.SIGKILL) or (code and _KILLED(said))
        if not is_killed or (jobs == 1 and threads == 1):
            break
        slots.reduce(jobs := max(1, jobs // 2))
        threads = 1
        changes.append(f"a compiler ran out of memory, so the build went on with {jobs} at once")
    if is_killed and not _KILLED(said):
        alone = b", run alone" if job.slots else b""
        said += b"fatal error: Killed signal terminated program%s\n" % alone
    with open(job.outcome, "w") as file:
        json.dump([(time.time_ns() - started) / 1e9, changes], file)
    return code, said, started


def _precompiled(job: Job, command: list[str]) -> tuple[int, bytes, int] | None:
    from toolpin.build.launcher.compile import precompiled

    started = time.time_ns()
    said = precompiled.compiled(command, job.prefix, job.limits, job.files)
    return None if said is None else (0, said, started)


def _once(command: list[str], threads: int) -> tuple[int, bytes, int]:
    more = {"NVCC_APPEND_FLAGS": f"--threads={threads}"} if threads > 1 else {}
    started = time.time_ns()
    done = subprocess.run(command, env=os.environ | more, stderr=subprocess.PIPE, close_fds=False)
    return exit_code(done.returncode), done.stderr, started
