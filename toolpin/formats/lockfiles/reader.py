"""Recognising a lock file of any format that toolpin reads, and reading it."""

import re
from dataclasses import dataclass
from pathlib import Path

from toolpin import credentials, files
from toolpin.errors import ToolpinError
from toolpin.formats.lockfiles import conda_formats
from toolpin.formats.text import decode_list, without_pasted
from toolpin.lockfile import document
from toolpin.lockfile.model import Lock

PIXI, CONDA_LOCK, EXPLICIT = "pixi", "conda-lock", "explicit"
NAMES = ("pixi.lock", "conda-lock.yml", "conda-lock.yaml")
"""What is looked for in a folder."""

_BY_CONTENT = {
    EXPLICIT: r"^@EXPLICIT\s*$",
    CONDA_LOCK: r"^metadata:\s*\n(?s:.*)^\s+content_hash:|^package:\s*\n\s*- name:",
    PIXI: r"^version: *\d+\s*\n(?s:.*)^environments:",
}
_BY_NAME = {PIXI: r"pixi\.lock", CONDA_LOCK: r"(.*[.-])?conda-lock\.ya?ml"}


@dataclass(frozen=True)
class GivenLock:
    origin: Path
    """What messages call it."""
    format: str
    lock: Lock
    had_credentials: bool


def format_of(name: str, data: bytes) -> str | None:
    """The kind of lock that a file is, if it is one."""
    text = decode_list(data)
    found = [kind for kind, sign in _BY_CONTENT.items() if re.search(sign, text, re.MULTILINE)]
    found += (kind for kind, pattern in _BY_NAME.items() if re.fullmatch(pattern, name))
    return found[0] if found else None


def parse(data: bytes, origin: Path) -> GivenLock:
    """Read a lock of any format, and drop the credentials in its URLs. No network is used."""
    if not (kind := format_of(origin.name, data)):
        raise ToolpinError(
            f"`{origin}` is not a lock that toolpin reads",
            hint="give a `pixi.lock`, a `conda-lock.yml` or an `@EXPLICIT` file",
        )
    text = without_pasted(files.decode(data, origin))
    if re.search(r"^(<{7}|>{7}) ", text, re.MULTILINE):
        raise ToolpinError(f"`{origin}` has conflict markers", hint="finish the merge in that file")
    clean = credentials.public(text)
    if kind == PIXI:
        lock = Lock(clean, origin)
        if re.search(r"^version: *[1-5]\s", clean, re.MULTILINE):
            lock = document.as_pixi_writes(clean, origin)
    else:
        convert = conda_formats.explicit if kind == EXPLICIT else conda_formats.conda_lock
        lock = Lock(document.dump(convert(clean, origin)), origin)
    return GivenLock(origin, kind, lock, clean != text)
