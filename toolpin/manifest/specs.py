"""Dependencies as people write them, turned into entries of the manifest."""

import configparser
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from toolpin import console, files
from toolpin.errors import ToolpinError, UsageError
from toolpin.manifest import pypi_names
from toolpin.manifest.model import Manifest

CONDA, PYPI = "dependencies", "pypi-dependencies"
_ARCHIVE = re.compile(r"([\w.-]+?)-\d.*\.(whl|tar\.gz|zip)")


@dataclass(frozen=True)
class Entry:
    table: str
    name: str
    value: Any


def conda_entry(text: str) -> Entry:
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError as error:
        is_pips = "/" in text or "@" in text or "[" in text
        raise UsageError(
            f"`{text}` is not a conda dependency: {error}",
            hint="add `--pypi` for a PyPI package or a path" if is_pips else "write `name>=1.2`",
        ) from error
    name, value = str(spec.name.normalized), {"version": str(spec.version or "*")}
    if spec.build:
        value["build"] = str(spec.build)
    if "::" in text:
        value["channel"] = text.partition("::")[0]
    return Entry(CONDA, name, value if len(value) > 1 else value["version"])


def as_conda(name: str, specifier: str) -> Entry:
    """The conda twin of a PyPI requirement. A local version, such as `+cu121`, is PyPI's alone."""
    return Entry(CONDA, pypi_names.conda_name(name), re.sub(r"\+[\w.]+", "", specifier) or "*")


def pypi_entry(text: str, base: Path, root: Path, *, editable: bool = False) -> Entry:
    """A PEP 508 requirement, a URL, or a path from `base`, for the manifest in `root`."""
    if console.has_credentials(text) and not re.search(r"ssh://git@", text):
        raise UsageError(
            f"`{text}` holds credentials, which would be written to the manifest and the lock",
            hint="leave them out, and keep them in `~/.netrc` or a keyring",
        )
    if text.startswith("-e "):
        text, editable = text[3:].strip(), True
    name, _, place = re.sub(r"^([\w.-]+)\s*@\s*(?=[./~]|file:)", r"\1\0", text).rpartition("\0")
    place = place.removeprefix("file://")
    if place.startswith((".", "/", "~")) or ("://" not in place and _is_local(place, base)):
        return _local_entry(name, place, base, root, editable)
    if re.match(r"[\w+]+://", text):
        text = f"{_name_in_url(text)} @ {text}"
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise UsageError(
            f"`{text}` is not a PyPI requirement: {str(error).splitlines()[0]}",
            hint="write `name`, `name==1.2`, `name @ git+URL` or `./folder`",
        ) from error
    value: dict[str, Any] = {"version": str(requirement.specifier) or "*"}
    if requirement.url:
        value = _source(requirement.url)
    if requirement.extras:
        value["extras"] = sorted(requirement.extras)
    if requirement.marker:
        value["env-markers"] = str(requirement.marker)
    is_plain = list(value) == ["version"]
    return Entry(PYPI, canonicalize_name(requirement.name), value["version"] if is_plain else value)


def _is_local(place: str, base: Path) -> bool:
    return "/" in place.partition(";")[0] or bool(
        _ARCHIVE.fullmatch(place) and (base / place).exists()
    )


def _name_in_url(url: str) -> str:
    if egg := re.search(r"[#&]egg=([\w.-]+)", url):
        return egg[1]
    path = url.partition("#")[0].partition("://")[2].partition("/")[2]
    last = path.partition("@")[0].rstrip("/").rpartition("/")[2]
    archive = _ARCHIVE.fullmatch(last)
    return archive[1] if archive else last.removesuffix(".git")


def _source(url: str) -> dict[str, Any]:
    if not url.startswith("git+"):
        return {"url": url}
    address, _, fragment = url.removeprefix("git+").partition("#")
    parts = re.fullmatch(r"(\w+://[^/]*/[^@]+)(?:@(.+))?", address)
    value = {"git": parts[1] if parts else address}
    if parts and parts[2]:
        value["rev"] = parts[2]
    if folder := re.search(r"(?:^|&)subdirectory=([^&]+)", fragment):
        value["subdirectory"] = folder[1]
    return value


def _local_entry(name: str, place: str, base: Path, root: Path, editable: bool) -> Entry:
    extras = re.fullmatch(r"(.+)\[([\w, .-]+)\]", place)
    path = Path(os.path.abspath(base / os.path.expanduser(extras[1] if extras else place)))
    if not (
        path.is_file() or any((path / one).is_file() for one in ("pyproject.toml", "setup.py"))
    ):
        raise ToolpinError(
            f"`{place}` is not a Python package: it has no `pyproject.toml` or `setup.py`",
            hint="check the path",
        )
    relative = os.path.relpath(path, root)
    value: dict[str, Any] = {"path": relative if relative.startswith(".") else f"./{relative}"}
    if editable:
        value["editable"] = True
    if extras:
        value["extras"] = [extra.strip() for extra in extras[2].split(",")]
    return Entry(PYPI, canonicalize_name(name or _local_name(path)), value)


def _project_file(folder: Path) -> Any:
    path = folder / "pyproject.toml"
    return Manifest.read(path).data if path.is_file() else {}


def _local_name(path: Path) -> str:
    """The name that the package declares, as far as that can be read without running it."""
    if archive := _ARCHIVE.fullmatch(path.name):
        return archive[1]
    config = configparser.ConfigParser(interpolation=None, strict=False)
    if (path / "setup.cfg").is_file():
        config.read_string(files.read_text(path / "setup.cfg"))
    script = files.read_text(path / "setup.py") if (path / "setup.py").is_file() else ""
    in_script = re.search(r"""setup\([^()]*?\bname\s*=\s*["']([\w.-]+)["']""", script)
    declared = _project_file(path).get("project", {}).get("name")
    found = declared or config.get("metadata", "name", fallback=in_script and in_script[1])
    return str(found or re.sub(r"[^A-Za-z0-9]+", "-", path.name).strip("-") or "package")


def build_requirements(folder: Path) -> list[str]:
    """The names that a local package's `[build-system]` requires."""
    listed = _project_file(folder).get("build-system", {}).get("requires", [])
    return [canonicalize_name(found[0]) for one in listed if (found := re.match(r"[\w.-]+", one))]
