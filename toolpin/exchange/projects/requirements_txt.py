"""pip's requirements files, which is also what `pip freeze` prints."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from toolpin import files, limits
from toolpin.errors import ToolpinError, did_you_mean
from toolpin.exchange.projects import sources
from toolpin.exchange.projects.model import Line, Project
from toolpin.exchange.projects.pep508 import parse_want
from toolpin.tools.uv.user_settings import KINDS

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_INDEXES = {f"--{name}": kind for name, kind in KINDS.items()}
_SWITCHES = (
    *("--pre", "--no-index", "--prefer-binary", "--require-hashes", "--no-deps"),
    *("--no-build-isolation", "--no-cache-dir", "--upgrade", "-U", "--no-require-hashes"),
)
_WITH_VALUE = (
    *_SHORT.values(),
    *("--extra-index-url", "--hash", "--trusted-host", "--no-binary", "--only-binary"),
    *("--use-feature", "--config-settings", "-C", "--global-option", "--install-option"),
    *("--all-releases", "--only-final"),
)


def read(
    project: Project,
    path: Path,
    text: str,
    constraint: bool = False,
    parents: tuple[str, ...] = (),
) -> None:
    parents = (*parents, os.path.realpath(path))
    for line in _logical_lines(path, text):
        project.count()
        read_line(project, line, constraint, parents)


def _logical_lines(path: Path, text: str) -> Iterator[Line]:
    """The lines without their comments, each joined with its continuations."""
    first, joined = 0, ""
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        content = re.sub(r"(^|\s)#.*", "", physical).rstrip()
        first, joined = first or number, joined + content.removesuffix("\\")
        if len(joined) > 10 * limits.LINE_CHARACTERS:  # One package may have a thousand hashes.
            raise Line(path, first, joined[:200]).error("goes on and on", "check the backslashes")
        if not content.endswith("\\"):
            if joined.strip():
                yield Line(path, first, joined.strip())
            first, joined = 0, ""


def read_line(
    project: Project, line: Line, constraint: bool = False, parents: tuple[str, ...] = ()
) -> None:
    editable = re.match(r"(?:-e|--editable)[\s=]*", line.text)
    rest = line.text[editable.end() :] if editable else line.text
    start = re.search(r"(?:^|\s)(?:--[a-z]|-[a-zA-Z](?=\s|$))|^-", rest)
    wanted, options = (rest[: start.start()], rest[start.start() :]) if start else (rest, "")
    if wanted or editable:
        own = replace(line, text=line.text.removesuffix(options))
        want = parse_want(project, own, wanted.strip(), editable=bool(editable))
        project.wants.append(replace(want, constraint=constraint))
    for name, value, said in _options(line, options):
        option = replace(line, text=said)
        if name in ("--requirement", "--constraint"):
            include(project, option, value, constraint or name == "--constraint", parents)
        elif name in _INDEXES:
            sources.add_index(project, option, value, _INDEXES[name])
        elif name == "--editable":
            read_line(project, replace(line, text=f"-e {value}"), constraint, parents)
        elif name in ("--hash", "--require-hashes"):
            project.drop(replace(line, text=name), "pixi.lock records its own hashes")
        else:
            project.drop(option, "an option of pip, which does not install this workspace")


def _options(line: Line, text: str) -> Iterator[tuple[str, str, str]]:
    """Each option's long name, its value, and the two as written."""
    try:
        words = iter(shlex.split(text.replace("\\", "/")))
    except ValueError:
        raise line.error("has an unclosed quote", "close the quote") from None
    for word in words:
        given, _, value = word.partition("=") if word[:2] == "--" else (word[:2], "", word[2:])
        name = _SHORT.get(given, given)
        if name in _SWITCHES:
            yield name, "", name
        elif name not in _WITH_VALUE:
            hint = did_you_mean(word, (*_WITH_VALUE, *_SWITCHES)) if word[:2] == "--" else None
            raise line.error(
                "contains something that is not an option of a requirements file",
                hint or "write one requirement or one option on each line",
            )
        elif value := value or next(words, ""):
            yield name, value, f"{given} {value}"
        else:
            raise line.error(f"gives `{given}` no value", "add the value, or remove the option")


def include(
    project: Project, line: Line, name: str, constraint: bool = False, parents: tuple[str, ...] = ()
) -> None:
    """Read the file that `line` refers to."""
    if re.match(r"https?://", name):
        raise line.error("refers to a file on the network", "download it, and give its path there")
    path = line.path.parent / re.sub(r"^file:(//)?", "", name)
    if os.path.realpath(path) in parents:
        raise line.error("includes a file that is already being read", "remove the line")
    project.includes += 1
    if len(parents) > limits.NESTING:
        raise limits.too_deep(project.path)
    if project.includes > limits.INCLUDES:
        raise limits.exceeded(project.path, f"includes files over {limits.INCLUDES:,} times")
    try:
        data = files.read_bytes(path, limits.LIST_BYTES)
    except ToolpinError as error:
        raise line.error(
            f"fails: {error.message}", "give the path from the folder of the file that names it"
        ) from error
    read(project, path, project.text_of(path, data), constraint, parents)
