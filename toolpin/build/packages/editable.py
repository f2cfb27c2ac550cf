"""The libraries that an editable build puts into its package's folder.

All environments share that folder, so each keeps a copy of its own build.
"""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from toolpin import files
from toolpin.build import startup
from toolpin.build.packages import local_files
from toolpin.build.packages.package import SourcePackage
from toolpin.workspace import layout
from toolpin.workspace.environment import Environment


def libraries(package: SourcePackage, since: float) -> list[Path]:
    every = local_files.walk(package.folder) if package.folder and package.is_editable else ()
    return [one for one in every if one.suffix == ".so" and one.lstat().st_ctime >= since - 2]


def copies(
    environment: Environment, package: SourcePackage, made: Sequence[Path]
) -> dict[str, str]:
    """Where the environment keeps each of them."""
    home = _home(environment, package.name)
    return {str(one.resolve()): str(home / one.relative_to(package.folder or "")) for one in made}


def _home(environment: Environment, name: str) -> Path:
    return environment.state / "editable" / name


def loaded(
    environment: Environment, name: str, kept: Mapping[str, str]
) -> Iterator[tuple[Path, Path, Path]]:
    """Each library's place, the file that this environment loads for it, and the package's folder.

    As for the finder, a library that toolpin has not put into the folder is the user's own work.
    """
    note, home = layout.editable_note(environment.workspace.root, name), _home(environment, name)
    ours = note.read_text().split() if note.exists() else []
    for library, copy in ((Path(one), Path(other)) for one, other in kept.items()):
        file, depth = copy, len(Path(os.path.relpath(copy, home)).parts)
        if library.exists() and str(library.stat().st_mtime_ns) not in ours:
            file = library
        yield library, file, library.parents[:depth][-1]


def add_finder(
    unpacked: Path, environment: Environment, name: str, kept: Mapping[str, str]
) -> None:
    module = f"_toolpin_editable_{name.replace('-', '_')}"
    code = Path(startup.__file__).with_name("_toolpin_editable.py").read_text("utf-8")
    note = str(layout.editable_note(environment.workspace.root, name))
    files.write(unpacked / f"{module}.py", f"{code}\n\nstart({dict(kept)!a}, {note!a})\n")
    files.write(unpacked / f"{module}.pth", f"import {module}\n")


def contents(wheel: Path) -> str:
    with zipfile.ZipFile(wheel) as archive:
        hashes = {one: hashlib.sha256(archive.read(one)).digest() for one in archive.namelist()}
    return hashlib.sha256(repr(sorted(hashes.items())).encode()).hexdigest()


def keep(root: Path, name: str, kept: Mapping[str, str]) -> None:
    for library, copy in kept.items():
        _copy(Path(library), Path(copy))
    _note(root, name, kept)


def are_kept(kept: Mapping[str, str]) -> bool:
    return all(Path(copy).is_file() for copy in kept.values())


def restore(root: Path, name: str, kept: Mapping[str, str]) -> None:
    """Put this environment's build into the folder, for code that loads a library by its path."""
    _note(root, name, kept)
    for library, copy in ((Path(one), Path(other)) for one, other in kept.items()):
        if not library.exists() or library.stat().st_mtime_ns != copy.stat().st_mtime_ns:
            _copy(copy, library)


def _note(root: Path, name: str, kept: Mapping[str, str]) -> None:
    if kept:
        times = (str(Path(copy).stat().st_mtime_ns) for copy in kept.values())
        files.write(layout.editable_note(root, name), " ".join(times))


def _copy(source: Path, target: Path) -> None:
    """In one step, since a process may have the target loaded."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, draft := files.draft_of(target))
    draft.replace(target)
