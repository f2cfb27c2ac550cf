"""Telling how far a build has come, from the launcher's reports."""

import time
from pathlib import Path

from toolpin import console
from toolpin.extensions.launcher.settings import Report

_SECONDS_BETWEEN_LINES = 15


class Progress:
    """`expected` is an estimate: build tools do not tell how many files they will compile."""

    def __init__(
        self, show: console.Reporter, scratch: str, log: Path, expected: int, jobs: int
    ) -> None:
        self._show, self._scratch, self._log = show, scratch, log
        self._expected, self._jobs = expected, jobs
        self._shown, self._shown_at, self._traced = 0, -float("inf"), 0

    def tick(self) -> None:
        if console.is_verbose():
            with self._log.open("rb") as log:
                log.seek(self._traced)
                lines = b"".join(log.read().rpartition(b"\n")[:2])
            console.trace(lines.decode(errors="replace"))
            self._traced += len(lines)
        reports = Report.received(self._scratch)
        is_due = time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_LINES
        if len(reports) > self._shown and (is_due or console.is_live()):
            self._shown, self._shown_at = len(reports), time.monotonic()
            total = max(self._expected, len(reports))
            self._show(len(reports), total, describe(reports, total, self._jobs))


def describe(reports: list[Report], total: int, jobs: int) -> str:
    text, left = f"{len(reports)} of about {total} files", total - len(reports)
    if left and (times := [one.seconds for one in reports if not one.is_cached]):
        text += f", about {console.duration(sum(times) / len(times) * left / min(jobs, left))} left"
    return text


def summary(reports: list[Report]) -> str:
    cached = sum(one.is_cached for one in reports)
    compiled = len(reports) - cached
    return f"{compiled} file{'s' * (compiled != 1)} compiled, {cached} from ccache"
