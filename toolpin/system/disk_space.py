"""Checking for room before a download, rather than minutes into it."""

import shutil
from collections import Counter
from pathlib import Path

from toolpin import console
from toolpin.errors import ToolpinError

UNPACKED = 2.2
"""The least that conda packages grow by when unpacked; a CUDA toolchain grows 2.6 times."""


def require(doing: str, *needs: tuple[Path, float], hint: str | None = None) -> None:
    """Refuse unless each folder, which need not exist yet, has room for that many bytes."""
    total: Counter[int] = Counter()
    for folder, size in needs:
        existing = _existing(folder)
        total[disk := existing.stat().st_dev] += int(size)
        usage = shutil.disk_usage(existing)
        if usage.total and usage.free < total[disk]:  # Some network file systems report nothing.
            raise ToolpinError(
                f"{doing} needs at least {console.size(total[disk])} in `{folder}`, and only "
                f"{console.size(usage.free)} is free",
                hint=hint
                or "free some space, as with `toolpin cache clean`, or use another disk; "
                "`PIXI_CACHE_DIR` moves the cache",
            )


def on_one_disk(first: Path, second: Path) -> bool:
    return _existing(first).stat().st_dev == _existing(second).stat().st_dev


def _existing(folder: Path) -> Path:
    return next(one for one in (folder, *folder.absolute().parents) if one.exists())
