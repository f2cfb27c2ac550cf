"""The files of a package in a local folder whose edit calls for a new build."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from toolpin import toml
from toolpin.system.network.download import sha256_of

IS_COMPILED = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|ipp|tpp|pyx|pxd|rs|f90|cmake|in|mk)"
    r"|setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|meson\.build|Makefile|Cargo\.(toml|lock)"
).fullmatch
_IS_OUTPUT = re.compile(r".*\.(so|o|a|pyc|log)|.*~").fullmatch
_IS_SKIPPED = re.compile(r"\..*|__pycache__|node_modules|.*\.(egg|dist)-info").fullmatch


def walk(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Each file outside environments and build folders, and whether it is in a Python package."""
    packages = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        is_top, entries = here == folder, {*folders, *names}
        is_other = {"pyvenv.cfg", "conda-meta", "CMakeCache.txt"} & entries
        # A link may lead to a data set, or in a circle.
        is_other_link = here.is_symlink() and (
            "__init__.py" not in entries or here.resolve() in map(Path.resolve, here.parents)
        )
        if not is_top and (is_other or is_other_link):
            folders.clear()
            continue
        outputs = ("build", "dist", "target") if is_top else ()
        folders[:] = sorted(one for one in folders if not _IS_SKIPPED(one) and one not in outputs)
        if (not is_top and "__init__.py" in names) or here.parent in packages:
            packages.add(here)
        yield from ((here / n, here in packages) for n in sorted(names) if not n.startswith("."))


def inputs(folder: Path, *, editable: bool) -> list[Path]:
    """Python files and data count only where the build copies them."""
    return [
        path
        for path, in_package in walk(folder)
        if (
            IS_COMPILED(path.name)
            or (not editable and (in_package or path.suffix == ".py") and not _IS_OUTPUT(path.name))
        )
        and path.is_file()
    ]


def digests(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {str(path.relative_to(folder)): digest_of(path) for path in paths}


def digest_of(path: Path) -> str:
    """Of a `pyproject.toml`, the workspace's tables do not count."""
    if path.name != "pyproject.toml":
        return sha256_of(path)
    data = toml.read(path)
    tools = {k: v for k, v in data.pop("tool", {}).items() if k not in ("pixi", "toolpin")}
    return hashlib.sha256(repr([data, tools]).encode()).hexdigest()


def copied(folder: Path, members: Iterable[str]) -> list[Path]:
    """The files that a wheel with these members seems to have taken from `folder`."""
    names, found = set(members), []
    for path, _ in walk(folder):
        parts = path.relative_to(folder).parts
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        found += [path] if not _IS_OUTPUT(path.name) and not names.isdisjoint(ends) else []
    return found


def digest(of_files: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(sorted(of_files.items())).encode()).hexdigest()


def with_folders(folder: Path, paths: list[Path]) -> list[Path]:
    """Also the folders, which show a new file. Not the top one, where all sorts of files come."""
    return [*paths, *sorted({path.parent for path in paths} - {folder})]
