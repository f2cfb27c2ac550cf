"""What each source package in a prefix was built from."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from toolpin import files
from toolpin.activation.install_record import Stamps
from toolpin.extensions.store import Record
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
    in_place: Stamps
    """Another environment's build of the same editable folder replaces these libraries."""


def _path(prefix: Path, name: str) -> Path:
    return layout.state(prefix) / "built" / f"{name}.json"


def load(prefix: Path, name: str) -> Installed | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        values = json.loads(_path(prefix, name).read_bytes())
        return Installed(**values | {"record": Record(**values["record"])})
    return None


def every(prefix: Path) -> dict[str, Installed]:
    names = sorted(path.stem for path in _path(prefix, "any").parent.glob("*.json"))
    return {name: found for name in names if (found := load(prefix, name))}


def save(prefix: Path, name: str, installed: Installed) -> None:
    files.write(_path(prefix, name), json.dumps(asdict(installed)))


def forget(prefix: Path, name: str) -> None:
    _path(prefix, name).unlink(missing_ok=True)
