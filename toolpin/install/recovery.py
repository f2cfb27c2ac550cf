"""Clearing away what an install or a repair has left when it was stopped."""

from pathlib import Path

from toolpin.install import conda_meta
from toolpin.install.tree import Tree
from toolpin.tools import journal
from toolpin.tools.uv import distributions


def finish(prefix: Path) -> None:
    """Delete the files that were on their way out, and those that came in without their record.

    The packages that then lack files are installed again. What the user had put there stays.
    """
    if not (unfinished := journal.read(prefix)):
        return
    tree = Tree(prefix)
    tree.remove(unfinished.leaving)
    claimed = {path for record in conda_meta.records(prefix) for path in record.paths}
    claimed |= {f"conda-meta/{one.name}" for one in prefix.glob("conda-meta/[!.]*.json")}
    claimed |= {tree.place(path, claimed) for path in claimed}
    for one in distributions.every(prefix):
        # A linked file keeps its old time. pip, and toolpin after uv, write this one at the end.
        is_finished = (note := one.info / "INSTALLER").is_file() and (
            note.stat().st_mtime_ns >= unfinished.since
        )
        if is_finished or one.info.stat().st_ctime_ns < unfinished.since:
            claimed.update(one.paths)

    def is_stray(path: str) -> bool:
        status = tree.entries.get(path) or (prefix / path).lstat()
        is_new = status.st_ctime_ns >= unfinished.since
        return is_new and path not in claimed and not tree.is_housekeeping(path)

    # Of the folders, only empty ones go. Python would take those for packages.
    tree.remove([*filter(is_stray, (*tree.entries, *tree.folders))])
    journal.close(prefix)
