"""Clearing away what an install or a repair has left when it was stopped."""

from pathlib import Path

from toolpin.install import conda_meta
from toolpin.install.tree import Tree
from toolpin.pixi import distributions, journal


def finish(prefix: Path) -> None:
    """Delete the files that were on their way out, and those that came in without their record.

    The packages that then lack files are installed again. What the user had put there stays.
    """
    if not (unfinished := journal.read(prefix)):
        return
    tree = Tree(prefix)
    tree.remove(unfinished.leaving)
    claimed = {path for record in conda_meta.records(prefix) for path in record.paths}
    claimed |= {tree.place(path, claimed) for path in claimed}
    for one in distributions.every(prefix):
        # One that uv has unpacked has no installer until toolpin has finished it.
        if one.installer or one.info.stat().st_ctime_ns < unfinished.since:
            claimed.update(one.paths)
    new = (path for path, status in tree.entries.items() if status.st_ctime_ns >= unfinished.since)
    tree.remove([path for path in new if path not in claimed and not tree.is_housekeeping(path)])
    tree.remove([one for one in tree.folders if one.endswith(".dist-info")])  # If they are empty.
    journal.close(prefix)
