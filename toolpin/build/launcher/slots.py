"""Limiting how many compilers of one build run at once, whichever build tool starts them."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Slots:
    def __init__(self, folder: str, jobs: int) -> None:
        self._folder, self._jobs = folder, jobs

    @property
    def count(self) -> int:
        names = (name.partition("-") for name in os.listdir(self._folder))
        return min([self._jobs, *(int(number) for kind, _, number in names if kind == "limit")])

    def reduce(self, count: int) -> None:
        """Lower the limit for the rest of the build, and wait for the compilers above it."""
        open(f"{self._folder}/limit-{count}", "w").close()
        for number in range(count, self._jobs):
            with open(f"{self._folder}/slot-{number}", "w") as file, suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)

    @contextmanager
    def one(self) -> Iterator[int]:
        """Hold a slot. Gives the limit at that moment."""
        while True:
            for number in range(count := self.count):
                with open(f"{self._folder}/slot-{number}", "w") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        continue
                    except OSError:  # Without `flock`, only the build tool's own limit holds.
                        pass
                    yield count
                    return
            time.sleep(0.1)
