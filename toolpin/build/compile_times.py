"""How long each file of a package has taken, so that its next build starts the longest first."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from toolpin import files, folders
from toolpin.build.launcher.settings import Report
from toolpin.build.startup._toolpin_parallel import VARIABLE

FOLDER = "compile-times-1"


@contextmanager
def kept(package: str, scratch: str) -> Iterator[dict[str, str]]:
    """The variables for a build that reports to `scratch`. Also a failed one leaves its times."""
    path, known = folders.cache() / FOLDER / f"{package}.json", {}
    with suppress(OSError, ValueError):
        # A copy, since no file that the build reads in its scratch folder counts as an input.
        known = json.loads(path.read_bytes())
        shutil.copyfile(path, f"{scratch}/times")
    try:
        yield {VARIABLE: f"{scratch}/times"}
    finally:
        compiled = (one for one in Report.received(scratch) if not one.is_cached)
        if times := {os.path.basename(one.source): round(one.seconds, 1) for one in compiled}:
            with suppress(OSError):
                files.write(path, json.dumps(known | times))
