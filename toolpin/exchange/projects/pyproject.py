"""`pyproject.toml`: the standard tables, and uv's sources and indexes."""

from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from toolpin import files, limits
from toolpin.exchange.projects import markers, names, poetry, requirements_txt, sources
from toolpin.exchange.projects.model import Project, Want
from toolpin.exchange.projects.pep508 import located, parse_marker, parse_want
from toolpin.exchange.projects.toml_document import Document
from toolpin.tools.uv.user_settings import KINDS

_GROUPS = (
    *("project.optional-dependencies", "dependency-groups"),
    *("tool.poetry.group", "tool.pdm.dev-dependencies"),
)


def read(project: Project, text: str) -> None:
    document = Document(project.path, text)
    root = document.root
    project.count(document.size("project.dependencies", "tool.uv", "tool.poetry", *_GROUPS))
    if python := document.get(root, "project.requires-python", str):
        line = document.line("requires-python", f"requires-python {python}")
        project.wants.append(Want(line, "python", python.replace(" ", ""), conda=True))
    uv = document.get(root, "tool.uv", dict)
    indexes = {
        str(index.get("name", number)): index
        for number, index in enumerate(document.each(uv, "index", dict))
    }
    used = {name for name, index in indexes.items() if not index.get("explicit")}
    for entry in document.each(root, "project.dependencies", str):
        want = parse_want(project, document.line(entry), entry.strip())
        project.wants.append(_with_source(project, document, want, used))
    for entry in document.each(uv, "constraint-dependencies", str):
        want = parse_want(project, document.line(entry), entry.strip())
        project.wants.append(replace(want, constraint=True))
    for entry in document.each(root, "build-system.requires", str):
        want = parse_want(project, document.line(entry), entry.strip())
        # Only where nothing else names torch: there, a pin may be meant for isolated builds alone.
        if names.role(want) == "torch" and not any(
            names.role(one) == "torch" for one in project.wants
        ):
            project.wants.append(want)
    _read_indexes(project, document, indexes, used)
    poetry.read(project, document)
    if "dependencies" in document.each(root, "project.dynamic", str):
        _read_dynamic(project, document)
    for table in _GROUPS:
        for name in document.get(root, table, dict):
            project.drop(document.line(name, f"{table}.{name}"), poetry.OPTIONAL)
    for tool in ("uv", "poetry"):
        if document.get(root, f"tool.{tool}", dict).get("dev-dependencies"):
            project.drop(document.line(tool, f"tool.{tool}.dev-dependencies"), poetry.OPTIONAL)
    for entry in document.each(uv, "override-dependencies", str):
        project.drop(document.line(entry), "uv's overrides are not carried over")


def _with_source(project: Project, document: Document, want: Want, used: set[str]) -> Want:
    """`want` as `tool.uv.sources` redirects it on Linux. Adds the index it takes to `used`."""
    table = document.get(document.root, "tool.uv.sources", dict)
    key = next(
        (key for key in table if canonicalize_name(key) == canonicalize_name(want.name)), None
    )
    choices = document.listed(table[key], dict, key) if key else []
    for setting in markers.settings(None):
        for source in choices:
            condition = document.get(source, "marker", str)
            marker = parse_marker(document.line(condition), condition) if condition else None
            if "extra" in source or "group" in source:
                continue
            if not markers.applies(replace(want, marker=marker), setting):
                continue
            if source.get("workspace"):
                member = _member(project, document, want)
                return located(project, replace(want, changed=True), member, editable=True)
            if location := document.location(source):
                editable = bool(source.get("editable"))
                return located(project, replace(want, changed=True), location, editable)
            used.add(document.get(source, "index", str))
            return want
    return want


def _member(project: Project, document: Document, want: Want) -> str:
    """The folder of the uv workspace's member that `want` names."""
    folder = project.path.parent
    for pattern in document.each(document.root, "tool.uv.workspace.members", str):
        for path in sorted(folder.glob(f"{pattern.strip('/')}/pyproject.toml")):
            member = Document(path, files.read_text(path, limits.LIST_BYTES))
            if canonicalize_name(member.get(member.root, "project.name", str)) == canonicalize_name(
                want.name
            ):
                return str(path.parent.absolute())
    raise want.line.error(
        "is not among the members of this file's uv workspace",
        "give its `path` under `[tool.uv.sources]`",
    )


def _read_indexes(
    project: Project, document: Document, indexes: dict[str, dict[str, Any]], used: set[str]
) -> None:
    root = document.root
    for name, index in indexes.items():
        url = document.get(index, "url", str)
        line = document.line(url or name, f"index {url or name}")
        if name not in used or not url:
            project.drop(line, "no dependency takes it on Linux")
        elif index.get("format") == "flat":
            sources.add_index(project, line, url, "links")
        else:
            sources.add_index(project, line, url, "index" if index.get("default") else "extra")
    for option, kind in KINDS.items():
        for url in document.each(root, f"tool.uv.{option}", str):
            sources.add_index(project, document.line(url, f"{option} {url}"), url, kind)
    for source in document.each(root, "tool.pdm.source", dict):
        if url := document.get(source, "url", str):
            kind = "links" if source.get("type") == "find_links" else "extra"
            sources.add_index(project, document.line(url, f"source {url}"), url, kind)


def _read_dynamic(project: Project, document: Document) -> None:
    listed = document.each(document.root, "tool.setuptools.dynamic.dependencies.file", str)
    for name in listed:
        requirements_txt.include(project, document.line(name), name)
    if not listed and not document.get(document.root, "tool.poetry.dependencies", dict):
        raise document.line("dynamic").error(
            "leaves the dependencies to the build backend",
            "give the project's requirements file, or the output of `pip freeze`",
        )
