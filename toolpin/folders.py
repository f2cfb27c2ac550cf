"""Where the user's caches are."""

import os
from pathlib import Path


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def cache() -> Path:
    """toolpin's own cache: the pixi that it runs, and scratch space."""
    return Path(os.environ.get("TOOLPIN_CACHE_DIR") or cache_home() / "toolpin").absolute()
