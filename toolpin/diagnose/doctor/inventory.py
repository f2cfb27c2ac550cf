"""List the shared libraries in a Python's packages, and the distribution that owns each."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from toolpin.diagnose.doctor.interpreter import Python
from toolpin.system import elf
from toolpin.system.elf import Library

_WITHOUT_LIBRARIES = ("__pycache__", "include", "node_modules")


@dataclass(frozen=True)
class Installed:
    library: Library
    site: str
    """The folder from which its package is imported."""
    name: str
    """Its path, relative to `site`."""
    is_module: bool
    """Whether its name says that this Python can import it."""

    @property
    def top(self) -> str:
        """The package that contains the file. Libraries bundled in `x.libs` belong to `x`."""
        return self.name.split("/")[0].split(".")[0]


def scan(python: Python) -> list[Installed]:
    """List the installed libraries, except torch's and those of packages hidden on `sys.path`."""
    found = []
    seen = {"torch"}
    for site, name in _tops(python):
        path = os.path.join(site, name)
        if name in seen:
            continue
        if os.path.isfile(path) or _is_package(path):
            seen.add(name)
        for file in _files(path) if os.path.isdir(path) else [path]:
            if library := elf.read(file):
                is_module = file.endswith((python.suffix, ".abi3.so"))
                found.append(Installed(library, site, file[len(site) :].lstrip("/"), is_module))
    return found


def _tops(python: Python) -> Iterator[tuple[str, str]]:
    for site in dict.fromkeys(python.path):
        entries = _entries(site)
        is_site = site.endswith("-packages") or any(e.name.endswith(".dist-info") for e in entries)
        for entry in entries:
            if not os.path.isdir(entry):
                wanted = _is_library(entry.name) and not site.endswith("lib-dynload")
            elif is_site:
                wanted = entry.name.removesuffix(".libs").isidentifier()
            else:  # A source folder may also contain data sets and old builds.
                wanted = _is_package(entry.path)
            if wanted:
                yield site, entry.name
    for path in python.editable:
        site, name = os.path.split(path)
        if os.path.isdir(path):
            yield site, name
        else:  # A module is mapped without its suffix.
            yield site, name + python.suffix


def _files(folder: str) -> Iterator[str]:
    for entry in _entries(folder):
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in _WITHOUT_LIBRARIES:
                yield from _files(entry.path)
        elif _is_library(entry.name):
            yield entry.path


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)
    return []


def _is_library(name: str) -> bool:
    return name.endswith(".so") or ".so." in name


def _is_package(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "__init__.py"))


class Owners:
    """Finds the distribution that installed a file. Records are read on first use."""

    def __init__(self) -> None:
        self._sites: dict[str, dict[str, tuple[str, str]]] = {}

    def of(self, file: Installed) -> tuple[str, str]:
        """Return the distribution's name and version, or only the package's name if unknown."""
        if file.site not in self._sites:
            self._sites[file.site] = dict(_records(Path(file.site)))
        records = self._sites[file.site]
        return records.get(file.name) or records.get(file.top) or (file.top, "")


def requirement(site: str, name: str, version: str) -> str | None:
    """What pip would take to build this distribution again, if that is known."""
    info = Path(site, f"{name.replace('-', '_')}-{version}.dist-info")
    if not info.is_dir():
        return None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        origin = json.loads((info / "direct_url.json").read_bytes())
        if "dir_info" in origin:
            return (
                None
                if origin["dir_info"].get("editable")
                else url2pathname(urlsplit(origin["url"]).path)
            )
        inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}{inner}"
    return f"{name}=={version.partition('+')[0]}"


def _records(site: Path) -> Iterator[tuple[str, tuple[str, str]]]:
    for record in site.glob("*.dist-info/RECORD"):
        name, _, version = record.parent.stem.partition("-")
        with contextlib.suppress(OSError):
            for line in record.read_text("utf-8", "replace").splitlines():
                if ".so" in line:
                    yield line.split(",")[0], (name.replace("_", "-"), version)
    # An egg, or a source folder that was installed as editable, lists only its top-level names.
    for info in (*site.glob("*.egg-info"), site / "EGG-INFO"):
        with contextlib.suppress(OSError, KeyError):
            text = (info / "PKG-INFO").read_text("utf-8", "replace")
            fields = dict(reversed(re.findall(r"(?m)^(Name|Version): (.+)$", text)))
            for top in (info / "top_level.txt").read_text("utf-8", "replace").split():
                yield top, (fields["Name"], fields["Version"])
