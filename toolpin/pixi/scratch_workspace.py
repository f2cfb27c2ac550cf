"""A stand-in for the workspace, in which pixi may write whatever it likes."""

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import yaml

from toolpin import files, folders
from toolpin.lockfile.model import Lock
from toolpin.manifest.model import Manifest
from toolpin.pixi import name_map
from toolpin.pixi.binary import find_pixi
from toolpin.pixi.run import Pixi, PixiError

FOLDER = "toolpin-stage"
_LOCAL_PACKAGE = re.compile(r"""^( *- conda: )(["']?/.*)$""", re.MULTILINE)
_LOCAL_WHEEL = re.compile(r"""^( *- pypi: )(["']?\.\./.*)$""", re.MULTILINE)


@contextmanager
def staged(manifest: Manifest, lock: Lock | None) -> Iterator[Pixi]:
    """A pixi for the stage, from which the manifest's relative paths still resolve."""
    program = find_pixi(manifest)
    digest = hashlib.sha256(os.fsencode(manifest.root)).hexdigest()[:16]
    top = folders.cache().resolve() / "stage" / digest
    climbs = max((run.count("..") for run in re.findall(r"(?:\.\./?)+", manifest.text)), default=0)
    with files.exclusive(top.with_suffix(".lock"), "locking this workspace"):
        shutil.rmtree(top, ignore_errors=True)
        stage = top
        for real in [*reversed(manifest.root.parents[:climbs]), manifest.root]:
            stage = stage / FOLDER
            stage.mkdir(parents=True)
            own = (".pixi", "pixi.lock", manifest.path.name) if real == manifest.root else ()
            _link_entries(real, stage, skip=(*own, stage.name))
        (stage / ".pixi").mkdir()
        if (config := manifest.root / ".pixi" / "config.toml").exists():
            shutil.copy(config, stage / ".pixi")
        (stage / manifest.path.name).write_text(manifest.text, "utf-8")
        name_map.ensure_map(manifest, stage)
        if lock:
            text = _relocated(lock.text, manifest, manifest.root, stage)
            (stage / "pixi.lock").write_text(text, "utf-8")
        try:
            yield Pixi(program, stage / manifest.path.name)
        except PixiError as error:
            error.message = error.message.replace(str(stage), str(manifest.root))
            raise
        finally:
            shutil.rmtree(top, ignore_errors=True)


def written_lock(manifest: Manifest, stage: Path) -> str:
    """The lock in `stage`, as pixi would have written it in the workspace itself."""
    text = _relocated((stage / "pixi.lock").read_text("utf-8"), manifest, stage, manifest.root)
    text = _LOCAL_WHEEL.sub(functools.partial(_from_root, stage, manifest.root), text)
    return text.replace(_url(stage), _url(manifest.root))


def _from_root(stage: Path, root: Path, line: re.Match[str]) -> str:
    """pixi follows the stage's links to a wheel, and locks the way there from the stage."""
    path = Path(os.path.normpath(stage / yaml.safe_load(line[2])))
    if FOLDER in path.parts or not path.is_file():
        return line[0]
    way = os.path.relpath(path, root.resolve())
    return line[1] + _scalar(way if way.startswith("../") else f"./{way}")


def _relocated(lock: str, manifest: Manifest, source: Path, target: Path) -> str:
    """pixi locks a relative channel by its absolute URL, and its packages by absolute paths."""
    names = {name for one in manifest.environments for name in manifest.channels(one)}
    for name in sorted((name for name in names if name.startswith(".")), key=len, reverse=True):
        old, new = (Path(os.path.normpath(root / name)) for root in (source, target))
        lock = re.sub(rf"{re.escape(_url(old))}(?=[/\s'])", _url(new), lock)
        lock = _LOCAL_PACKAGE.sub(functools.partial(_moved, old, new), lock)
    return lock


def _url(path: Path) -> str:
    """As pixi spells it, with fewer escapes than Python's: it compares channels as text."""
    return quote(unquote_to_bytes(path.as_uri()), safe="/!$&'()*+,:;=@[]^|")


def _moved(old: Path, new: Path, line: re.Match[str]) -> str:
    path = Path(yaml.safe_load(line[2]))
    if not path.is_relative_to(old):
        return line[0]
    return line[1] + _scalar(str(new / path.relative_to(old)))


def _scalar(text: str) -> str:
    return yaml.safe_dump([text], allow_unicode=True, width=10**6).removeprefix("- ").rstrip("\n")


def _link_entries(real: Path, stage: Path, skip: Sequence[str]) -> None:
    for name in os.listdir(real) if os.access(real, os.R_OK) else ():
        if name not in skip:
            try:
                (stage / name).symlink_to(real / name)
            except OSError:  # Windows allows links only to some users; most manifests need none.
                return
