"""Sharing a folder of unpacked wheels, in which pixi finds one by name, whatever its file held."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from toolpin import files
from toolpin.pixi.package_cache import flock

_HOLDER = "an install of another wheel with the same name"


@contextmanager
def claimed(cache: Path, digests: Mapping[str, str]) -> Iterator[None]:
    """Within the block, each of these file names stands for its digest in `cache`.

    Installs that agree run side by side. One that disagrees waits for them, and empties the folder.
    """
    hashes, gate, users = (cache / name for name in ("hashes", "hashes.lock", "users.lock"))
    notes = {hashes / name: digest for name, digest in digests.items()}
    with ExitStack() as stack:
        with flock(gate, _HOLDER):
            if any(note.exists() and note.read_text() != digest for note, digest in notes.items()):
                with flock(users, _HOLDER):
                    # The notes go last, so that after a kill the next install still disagrees.
                    for folder in sorted(filter(Path.is_dir, cache.iterdir()), key=hashes.__eq__):
                        shutil.rmtree(folder)
            for note, digest in notes.items():
                files.write(note, digest)
            stack.enter_context(flock(users, _HOLDER, shared=True))
        yield
