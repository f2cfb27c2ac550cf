"""What pixi's package cache already holds."""

import functools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from rattler import RepoDataRecord

from toolpin import console, folders


def stem(record: RepoDataRecord) -> str:
    return f"{record.name.normalized}-{record.version}-{record.build}"


def is_cached(record: RepoDataRecord) -> bool:
    return os.path.exists(f"{_folder()}/{stem(record)}/info/index.json")


@functools.cache
def _folder() -> Path:
    return folders.packages()


def download_size(records: Iterable[RepoDataRecord]) -> int:
    return sum(record.size or 0 for record in records if not is_cached(record))


def borrow(package: Path) -> None:
    """Take an unpacked package from another cache, if it is still there and on this disk."""
    _folder().mkdir(parents=True, exist_ok=True)
    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".", dir=_folder()) as scratch:
        draft = Path(scratch, package.name)
        shutil.copytree(package, draft, symlinks=True, copy_function=os.link)
        shutil.copyfile(f"{package}.lock", f"{draft}.lock")  # It holds the archive's hash.
        os.rename(f"{draft}.lock", _folder() / f"{package.name}.lock")
        draft.rename(_folder() / package.name)


def in_use() -> AbstractContextManager[None]:
    """Keeps `toolpin cache clean` waiting. Any number of commands can hold it at once."""
    return flock(folders.pixi_cache() / "toolpin.lock", "`toolpin cache clean`", shared=True)


@contextmanager
def to_ourselves() -> Iterator[None]:
    """Wait until no toolpin or pixi installs from the cache, and keep them waiting."""
    own = folders.pixi_cache() / "toolpin.lock"
    with flock(own, "an install that uses the cache"), without_pixi():
        yield


def without_pixi() -> AbstractContextManager[None]:
    """The lock that pixi holds while it installs."""
    return flock(folders.packages() / ".cache.lock", "a pixi that uses the cache")


@contextmanager
def flock(path: Path, holder: str, *, shared: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        # A read-only cache, or a file system without locks, is used without one.
        with suppress(OSError, ImportError):
            import fcntl

            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("ab+"))
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                with console.progress(f"Waiting for {holder}"):
                    fcntl.flock(file, kind)
        yield
