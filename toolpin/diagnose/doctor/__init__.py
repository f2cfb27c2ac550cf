"""`toolpin doctor`: check the tools that torch's builder would use, then build a test extension."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from toolpin.diagnose.doctor.examination import Examination
from toolpin.diagnose.doctor.runner import Runner
from toolpin.diagnose.doctor.subject import Subject
from toolpin.diagnose.report import Report
from toolpin.system import process
from toolpin.system.interpreter import active


def examine(subject: Subject, here: Path, *, quick: bool, seconds: float) -> Report:
    with tempfile.TemporaryDirectory(prefix="toolpin-", ignore_cleanup_errors=True) as scratch:
        pool = ThreadPoolExecutor(8)
        try:
            runner = Runner(subject.variables, Path(scratch), seconds)
            return Examination(subject, runner, pool, active(here)).run(quick=quick)
        finally:
            with process.ending_all():
                pool.shutdown(cancel_futures=True)
