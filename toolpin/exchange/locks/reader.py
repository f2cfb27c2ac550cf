"""Recognising a lock file of any format that toolpin reads, and reading it."""

import re
from dataclasses import dataclass
from pathlib import Path

from toolpin import credentials, files, limits, yaml
from toolpin.documents.lockfile import document, platform_rows
from toolpin.documents.lockfile.model import Lock
from toolpin.errors import ToolpinError
from toolpin.exchange.locks import conda_formats
from toolpin.exchange.text import decode_list

PIXI, CONDA_LOCK, EXPLICIT = "pixi", "conda-lock", "explicit"
NAMES = ("pixi.lock", "conda-lock.yml", "conda-lock.yaml")
"""What is looked for in a folder."""

_BY_CONTENT = {
    EXPLICIT: [r"^@EXPLICIT[ \t]*$"],
    CONDA_LOCK: [r"^(metadata|package):[ \t]*$", r"^ +content_hash:|^package:\s*- name:"],
    PIXI: [r"^version: *\d+[ \t]*$", r"^environments:"],
}
"""A file of each kind has all these lines."""
_HEAD = 10**6
"""How many bytes tell the kind."""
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
    text = decode_list(data[:_HEAD])
    found = [
        kind
        for kind, signs in _BY_CONTENT.items()
        if all(re.search(sign, text, re.MULTILINE) for sign in signs)
    ]
    found += (kind for kind, pattern in _BY_NAME.items() if re.fullmatch(pattern, name))
    return found[0] if found else None


def parse(data: bytes, origin: Path) -> GivenLock:
    """Read a lock of any format, and drop the credentials in its URLs. No network is used."""
    if not (kind := format_of(origin.name, data)):
        raise ToolpinError(
            f"`{origin}` is not a lock that toolpin reads",
            hint="give a `pixi.lock`, a `conda-lock.yml` or an `@EXPLICIT` file",
        )
    limits.require_lines(text := files.decode(data, origin), limits.FILE_LINES, origin)
    if re.search(r"^(<{7}|>{7}) ", text, re.MULTILINE):
        raise ToolpinError(f"`{origin}` has conflict markers", hint="finish the merge in that file")
    clean = credentials.public(text)
    if kind == PIXI:
        lock = Lock(clean, origin)
        if re.search(r"^version: *[1-5]\s", clean, re.MULTILINE):
            lock = document.as_pixi_writes(clean, origin)
        elif "\n  virtual-packages:" in clean:
            alone = platform_rows.plain(yaml.load_typed(clean), alone=True)
            lock = document.as_pixi_writes(yaml.dump(alone), origin)
    else:
        convert = conda_formats.explicit if kind == EXPLICIT else conda_formats.conda_lock
        lock = Lock(yaml.dump(convert(clean, origin)), origin)
    return GivenLock(origin, kind, lock, clean != text)
