"""What the URL of a conda package tells."""

import re
from pathlib import Path
from urllib.parse import unquote


def as_url(location: str) -> str:
    """pixi writes a package of a local channel as its path."""
    return Path(location).as_uri() if Path(location).is_absolute() else location


def channel_of(url: str) -> str:
    """The channel that a conda package's URL lies in."""
    return url.rsplit("/", 2)[0] + "/"


def identity(url: str) -> tuple[str, str, str] | None:
    """The name, version and build in a conda package's URL."""
    file = unquote(url.partition("?")[0].rpartition("/")[2])
    found = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", file)
    return (found[1], found[2], found[3]) if found and url.count("/") > 2 else None
