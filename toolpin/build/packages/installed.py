"""What each source package in a prefix was built from."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from toolpin import files
from toolpin.build.store import Record
from toolpin.files import Stamps, stamps
from toolpin.system.network.download import sha256_of
from toolpin.tools.caches import Caches
from toolpin.workspace import layout


@dataclass(frozen=True)
class Installed:
    key: str
    """The toolchain's and the package's."""
    identity: str
    """Of its files in the prefix."""
    record: Record
    entry: str | None
    """Its folder, from the kernel cache. An editable build has none."""
    outer: list[str]
    """The variables that came from the user's shell. A later shell need not set them again."""


def _path(prefix: Path, name: str) -> Path:
    return layout.state(prefix) / "built" / f"{name}.json"


def load(prefix: Path, name: str) -> Installed | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        values = json.loads(_path(prefix, name).read_bytes())
        return Installed(**values | {"record": Record(**values["record"])})
    return None


def wheel(prefix: Path, name: str, caches: Caches) -> Path | None:
    """The very wheel that is installed, if the store has it undamaged."""
    if not (built := load(prefix, name)) or not built.entry:
        return None
    path = caches.kernels / built.entry / built.record.wheel
    return path if path.is_file() and sha256_of(path) == built.record.sha256 else None


def every(prefix: Path) -> dict[str, Installed]:
    names = sorted(path.stem for path in _path(prefix, "any").parent.glob("*.json"))
    return {name: found for name in names if (found := load(prefix, name))}


def save(prefix: Path, name: str, installed: Installed) -> None:
    files.write(_path(prefix, name), json.dumps(asdict(installed)))


def in_place(root: Path, name: str, key: str) -> Stamps | None:
    """An editable package's libraries, if they are as a build with this key has left them.

    The environments of a workspace share them, so the note is the workspace's.
    """
    with contextlib.suppress(OSError, ValueError):
        made_by, libraries = json.loads(layout.editable_note(root, name).read_bytes())
        return libraries if made_by == key and stamps(libraries) == libraries else None
    return None


def note_in_place(root: Path, name: str, key: str, libraries: list[Path]) -> None:
    files.write(layout.editable_note(root, name), json.dumps([key, stamps(libraries)]))


def forget(prefix: Path, name: str) -> None:
    _path(prefix, name).unlink(missing_ok=True)
