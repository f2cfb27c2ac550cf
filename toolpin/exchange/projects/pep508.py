"""One requirement in any format that pip takes: by name, by URL or by path."""

import re
from dataclasses import replace
from urllib.parse import unquote

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from toolpin.exchange.projects import names, sources
from toolpin.exchange.projects.model import Line, Project, Want
from toolpin.toolchain import packages

_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?\s*@\s*(?=[\w+]+:|[./~])(.+)")
_LOCATION = re.compile(r"[a-z+]+://|file:|[./~]|[\w.-]+[/\\]|\S+\.(whl|zip|tar\.gz)(\[.*\])?$")
_CONDA_BUILD = re.compile(
    r"^file:.*(_\d{10,}/work\b|/(croot|conda-bld|feedstock_root|rattler-build[^/]*)/)"
)


def parse_want(project: Project, line: Line, text: str, editable: bool = False) -> Want:
    if "\0" in text:
        raise line.error("is not text", "give a requirements file that is saved as text")
    named = _NAMED.fullmatch(text)
    if not (named or editable or _LOCATION.match(text)):
        return _by_name(line, text)
    # As in pip, a semicolon inside a URL starts a marker only beside a space.
    location, *marker = re.split(
        r"\s+;|;\s+" if "://" in text else ";", named[3] if named else text, maxsplit=1
    )
    want = Want(line, named[1] if named else "", extras=_extras(named and named[2]))
    if marker:
        want = replace(want, marker=parse_marker(line, marker[0]))
    return located(project, want, location.strip().strip("\"'"), editable)


def parse_marker(line: Line, text: str) -> Marker:
    try:
        return Marker(text.strip())
    except InvalidMarker:
        raise line.error(
            "has a marker that cannot be read", 'write it like `; sys_platform == "linux"`'
        ) from None


def _extras(text: str | None) -> tuple[str, ...]:
    return tuple(sorted(re.findall(r"[\w.-]+", text or "")))


def _by_name(line: Line, text: str) -> Want:
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        hint = "write one requirement on each line, like `name`, `name==1.2` or `name>=1.2,<2`"
        if found := re.fullmatch(r"([\w.-]+)(?:\s*=\s*|\s+)(\d[\w.*+]*)", text):
            hint = f"write `{found[1]}=={found[2]}`"
        raise line.error("is not a requirement", hint) from None
    if parsed.url:
        raise line.error("has no URL after the `@`", "write `name @ https://...` or `name==1.2`")
    # The floor first, so that a range reads `>=1,<2`.
    clauses = sorted(map(str, parsed.specifier), key=lambda one: (one[0] != ">", one))
    exact = any(one.startswith("==") and not one.endswith("*") for one in clauses)
    extras = tuple(sorted(parsed.extras))
    return Want(
        line, parsed.name, ",".join(clauses), exact=exact, extras=extras, marker=parsed.marker
    )


def located(project: Project, want: Want, location: str, editable: bool = False) -> Want:
    """`want`, coming from the URL or path `location`."""
    line = want.line
    if egg := re.search(r"(?<=[#&])egg=([\w.-]+)(?:\[([^\]]*)\])?[^&]*&?", location):
        want = replace(want, name=want.name or egg[1], extras=want.extras or _extras(egg[2]))
        location = location.replace(egg[0], "").rstrip("#&")
    elif extras := re.search(r"\[([\w\s,.-]*)\]$", location):
        want, location = replace(want, extras=_extras(extras[1])), location[: extras.start()]
    name, version = _of_archive(location)
    want = replace(want, name=want.name or name, version="", exact=False)
    by_name = replace(want, version=f"=={version}" if version else "", exact=True, changed=True)
    # pip freeze prints conda's packages with the folder in which they were built.
    if want.name and (
        _CONDA_BUILD.match(location) or names.role(want) or packages.companion(want.name)
    ):
        return by_name
    if location.startswith("file:") or "://" not in location:
        path = sources.existing_path(project, line, location)
        prefix = "-e " if editable and path.is_dir() else ""
        return replace(want, source=prefix + sources.relative(project, path))
    url = sources.checked_url(line, location)
    if not want.name:
        raise line.error("does not name its package", f"write `NAME @ {url}`")
    return replace(want, source=url, changed=want.changed or editable or url != location)


def _of_archive(location: str) -> tuple[str, str]:
    """The name and version in the file name of a wheel or a source archive."""
    file = unquote(re.sub(r"[?#].*", "", location)).rpartition("/")[2]
    try:
        name, version, _, _ = parse_wheel_filename(file)
    except InvalidWheelFilename:
        found = re.fullmatch(r"([A-Za-z][\w.-]*)-(\d+(?:\.\d+)*)\.(?:tar\.gz|zip)", file)
        return (found[1], found[2]) if found else ("", "")
    return name, str(version)
