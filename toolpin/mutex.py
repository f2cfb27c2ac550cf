"""Mutexes between processes. The kernel frees them when a process ends, so a kill blocks nobody."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from pathlib import Path

from toolpin import console


class Mutex(Enum):
    """What a process may have to wait for.

    A process takes these in the order of this list, so two of them never wait for each other.
    """

    ARCHIVE = "another toolpin that is packing or unpacking there"
    INSTALL = "another toolpin that is installing"
    WORKSPACE = "another toolpin that is changing this workspace"
    SCRATCH = "another toolpin that is locking this workspace"
    BUILD = "another toolpin that is building"
    CACHE = "another toolpin that is using or cleaning the cache"
    EXTENSION = "another toolpin that is building the same package"
    WHEEL_HASHES = "another toolpin that is checking the unpacked wheels"
    WHEELS = "an install of another wheel with the same name"
    FETCH_PIXI = "another toolpin that is fetching pixi"
    PACKAGES = "a pixi that uses the cache"

    @contextmanager
    def at(self, path: Path, *, shared: bool = False) -> Iterator[None]:
        """Hold the file `path` with `flock`. Any number of `shared` holders can run at once."""
        with ExitStack() as stack:
            # A read-only folder, or a system without `flock`, is used without the mutex.
            with suppress(OSError, ImportError):
                import fcntl

                path.parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(path.open("ab+"))
                kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
                try:
                    fcntl.flock(file, kind | fcntl.LOCK_NB)
                except BlockingIOError:
                    with console.progress(f"Waiting for {self.value}"):
                        fcntl.flock(file, kind)
            yield
