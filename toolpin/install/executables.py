"""Which files were executable when installed. conda's own records contain no modes."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from toolpin import files
from toolpin.workspace import layout

_FORMAT = 1


def _file(prefix: Path) -> Path:
    return layout.state(prefix) / f"executables-v{_FORMAT}.json"


def read(prefix: Path) -> dict[str, list[str]]:
    """Paths inside the prefix, by the stem of their package."""
    try:
        return {stem: list(paths) for stem, paths in json.loads(_file(prefix).read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def note(prefix: Path, just_linked: Collection[str]) -> None:
    """Take the modes of the packages with those stems, and of any that were never noted."""
    before, now = read(prefix), {}
    for record in prefix.glob("conda-meta/*.json"):
        if record.stem in before and record.stem not in just_linked:
            now[record.stem] = before[record.stem]
            continue
        with suppress(OSError, ValueError, TypeError, KeyError):
            paths = json.loads(record.read_bytes())["files"]
            now[record.stem] = [path for path in paths if os.access(f"{prefix}/{path}", os.X_OK)]
    files.write(_file(prefix), json.dumps(now, sort_keys=True))
