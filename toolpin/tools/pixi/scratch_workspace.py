"""A temporary copy of the workspace, in which pixi may write whatever it likes."""

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import yaml

from toolpin import folders
from toolpin.documents import name_map
from toolpin.documents.manifest.model import Manifest
from toolpin.system.mutex import Mutex
from toolpin.tools.pixi import config
from toolpin.tools.pixi.messages import PixiError
from toolpin.tools.pixi.run import Pixi

FOLDER = "toolpin-stage"
# A path with a line break goes on in lines that are indented further than the next key.
_VALUE = r"(.*(?:\n+\2 {4}.*)*)"
_LOCAL_PACKAGE = re.compile(rf"^(( *)- conda: )(?!.*://){_VALUE}$", re.MULTILINE)
_PYPI_PATH = re.compile(rf"^(( *)- pypi: )(?!.*://){_VALUE}$", re.MULTILINE)


@contextmanager
def copy_of(pixi: Pixi, manifest: Manifest, lock: str | None) -> Iterator[Pixi]:
    """`pixi` for a copy with this manifest and lock, in which relative paths still resolve."""
    digest = hashlib.sha256(os.fsencode(manifest.root)).hexdigest()[:16]
    top = folders.cache().resolve() / "stage" / digest
    climbs = max((run.count("..") for run in re.findall(r"(?:\.\./?)+", manifest.text)), default=0)
    with Mutex.SCRATCH.at(top.with_suffix(".lock")):
        shutil.rmtree(top, ignore_errors=True)
        scratch = top
        for real in [*reversed(manifest.root.parents[:climbs]), manifest.root]:
            scratch = scratch / FOLDER
            scratch.mkdir(parents=True)
            own = (".pixi", "pixi.lock", manifest.path.name) if real == manifest.root else ()
            _link_entries(real, scratch, skip=(*own, scratch.name))
        (scratch / ".pixi").mkdir()
        if (settings := manifest.root / config.LOCAL).exists():
            shutil.copy(settings, scratch / ".pixi")
        given = name_map.exclusive(manifest) if pixi.release.overlays_name_map else manifest
        (scratch / manifest.path.name).write_text(given.text, "utf-8")
        name_map.ensure(manifest, scratch)
        if lock:
            text = _relocated(lock, manifest, manifest.root, scratch)
            text = _replaced_paths(text, _real_paths(lock, scratch))
            (scratch / "pixi.lock").write_text(text, "utf-8")
        try:
            yield replace(pixi, manifest=scratch / manifest.path.name)
        except PixiError as error:
            error.message = error.message.replace(str(scratch), str(manifest.root))
            raise
        finally:
            shutil.rmtree(top, ignore_errors=True)


def written_lock(manifest: Manifest, scratch: Path, start: str | None) -> str:
    """The lock that pixi made of `start` in `scratch`, as it would be in the workspace itself."""
    text = _relocated((scratch / "pixi.lock").read_text("utf-8"), manifest, scratch, manifest.root)
    real = _real_paths(start or "", scratch)
    text = _replaced_paths(text, {absolute: relative for relative, absolute in real.items()})
    text = _PYPI_PATH.sub(functools.partial(_from_root, scratch, manifest.root), text)
    return text.replace(file_url(scratch), file_url(manifest.root))


def _real_paths(lock: str, scratch: Path) -> dict[str, str]:
    """The absolute path of each local package that the copy reaches through a link.

    Workaround: pixi resolves the links in the manifest's path and not in the lock's, and then
    takes them for two packages. No fix is known.
    """
    places = {_place(line) for line in _PYPI_PATH.finditer(lock)}
    real = {place: os.path.realpath(scratch / place) for place in places}
    return {
        place: path
        for place, path in real.items()
        if not os.path.isabs(place) and path != os.path.normpath(scratch / place)
    }


def _replaced_paths(lock: str, new: Mapping[str, str]) -> str:
    def replaced(line: re.Match[str]) -> str:
        place = _place(line)
        return line[1] + _scalar(new[place]) if place in new else line[0]

    return _PYPI_PATH.sub(replaced, lock) if new else lock


def _from_root(scratch: Path, root: Path, line: re.Match[str]) -> str:
    """pixi follows the copy's links to a wheel, and locks the path from the copy."""
    path = Path(os.path.normpath(scratch / _place(line)))
    if not _place(line).startswith("../") or FOLDER in path.parts or not path.is_file():
        return line[0]
    way = os.path.relpath(path, root.resolve())
    return line[1] + _scalar(way if way.startswith("../") else f"./{way}")


def _relocated(lock: str, manifest: Manifest, source: Path, target: Path) -> str:
    """pixi locks a relative channel by its absolute URL, and its packages by absolute paths."""
    names = {name for one in manifest.environments for name in manifest.channels(one)}
    for name in sorted((name for name in names if name.startswith(".")), key=len, reverse=True):
        old, new = (Path(os.path.normpath(root / name)) for root in (source, target))
        lock = re.sub(rf"{re.escape(file_url(old))}(?=[/\s'])", file_url(new), lock)
        lock = _LOCAL_PACKAGE.sub(functools.partial(_moved, old, new), lock)
    return lock


def file_url(path: Path) -> str:
    """As pixi writes it, with fewer escapes than Python's: it compares channels as text."""
    return quote(unquote_to_bytes(path.as_uri()), safe="/!$&'()*+,:;=@[]^|")


def _moved(old: Path, new: Path, line: re.Match[str]) -> str:
    path = Path(_place(line))
    if not path.is_relative_to(old):
        return line[0]
    return line[1] + _scalar(str(new / path.relative_to(old)))


def _place(line: re.Match[str]) -> str:
    """The path in an entry's first line."""
    return str(next(iter(yaml.safe_load(f"{line[0]}\n")[0].values())))


def _scalar(text: str) -> str:
    style = None if text.isprintable() else '"'
    written = yaml.safe_dump([text], allow_unicode=True, width=10**6, default_style=style)
    return written.removeprefix("- ").rstrip("\n")


def _link_entries(real: Path, scratch: Path, skip: Sequence[str]) -> None:
    for name in os.listdir(real) if os.access(real, os.R_OK) else ():
        if name not in skip:
            (scratch / name).symlink_to(real / name)
