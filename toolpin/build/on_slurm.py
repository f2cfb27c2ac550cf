"""toolpin's side of a build on Slurm: it shows the news, and gives the nodes back."""

import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from toolpin import console
from toolpin.build.launcher.cluster import allocation, work
from toolpin.system import resources, slurm

_LONG_MINUTES, _MINUTES_PER_FILE = 5, 0.5


@contextmanager
def build(
    files: int, gigabytes: float = resources.BYTES_PER_JOB / 2**30, cpu_minutes: float = 0
) -> Iterator[dict[str, str]]:
    """The variables for a build in the block. A failure of Slurm takes the place of the build's."""
    if not slurm.is_chosen():
        _mention((cpu_minutes or files * _MINUTES_PER_FILE) / slurm.default_jobs())
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="toolpin-", ignore_cleanup_errors=True) as folder:
        wanted = work.Work(folder, files, max(1, round(gigabytes * 1024)), cpu_minutes)
        ended = threading.Event()
        (showing := threading.Thread(target=_show, args=(wanted, ended), daemon=True)).start()
        try:
            yield {work.VARIABLE: json.dumps(wanted)}
        except Exception:
            wanted.raise_failure()
            raise
        finally:
            ended.set()
            allocation.release(wanted)
            showing.join()
        wanted.raise_failure()  # A script may go on without an extension that did not compile.


def _show(wanted: work.Work, ended: threading.Event) -> None:
    shown, is_last = 0, False
    while not is_last:
        is_last = ended.wait(0.2)
        for line in wanted.news()[shown:]:
            console.say(f"  {line}")
            shown += 1


def _mention(minutes: float) -> None:
    if minutes >= _LONG_MINUTES and not os.environ.get(slurm.VARIABLE) and shutil.which("sbatch"):
        console.note(
            "this build is long, and this machine has Slurm: `--on slurm` has `install`, `build` "
            f"or `wheel` compile on the cluster, and `{slurm.VARIABLE}=slurm` any command"
        )
