"""conda's `environment.yml`, and what `conda env export` and `conda list --export` print."""

import re
from dataclasses import replace

import yaml
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from toolpin import limits
from toolpin.errors import ToolpinError
from toolpin.exchange.projects import requirements_txt, sources
from toolpin.exchange.projects.model import CPU, Build, Line, Project, Want, Weight
from toolpin.yaml import require_within_limits

_TORCH_BUILD = re.compile(r"(?:cuda|cu)(?:(\d+\.\d+)|(\d\d)(\d))|cpu")
_OTHER_SYSTEM = re.compile(r"(win|osx)\w*(\s+or\s+(win|osx)\w*)*|not\s+(linux|unix)")
_IGNORED = {
    "name": "a workspace is named after its folder",
    "prefix": "the environment lives in the workspace",
    "variables": "set them under `[activation.env]` in the manifest",
    "platforms": "name them with `--platform`",
}


def read(project: Project, text: str) -> None:
    physical = text.split("\n")

    def line(node: yaml.Node, said: str | None = None) -> Line:
        number = min(node.start_mark.line, len(physical) - 1)
        plain = node.value if isinstance(node, yaml.ScalarNode) else physical[number]
        return Line(project.path, number + 1, (said or plain).strip())

    def items(node: yaml.Node) -> list[yaml.Node]:
        if isinstance(node, yaml.SequenceNode):
            project.count(len(node.value))
            return [one for one in node.value if one.value != ""]
        if node.value in ("", "null", "~"):
            return []
        raise line(node).error("should be a list", "start each entry on a new line with `- `")

    def entry(node: yaml.Node) -> Line | None:
        """A list's entry, unless a selector gives it to another system."""
        if not isinstance(node, yaml.ScalarNode):
            raise line(node).error("is not a plain entry", "write it like `- numpy=1.26`")
        selector = re.search(r"#\s*\[(.*)\]\s*$", physical[node.start_mark.line])
        if selector and _OTHER_SYSTEM.fullmatch(selector[1].strip()):
            project.drop(line(node), "it is not for Linux")
            return None
        return line(node)

    def dependency(node: yaml.Node) -> None:
        if not isinstance(node, yaml.MappingNode):
            if found := entry(node):
                _add_spec(project, found)
            return
        for key, value in node.value:
            if key.value == "pip":
                for found in filter(None, map(entry, items(value))):
                    requirements_txt.read_line(project, found)
            elif key.value in ("sel(linux)", "sel(unix)"):
                dependency(value)
            elif key.value in ("sel(win)", "sel(osx)"):
                project.drop(line(value), "it is not for Linux")
            else:
                entry(node)

    sections = _sections(project, text)
    for key, value in sections:
        if key.value == "dependencies":
            for node in items(value):
                dependency(node)
        elif key.value == "channels":
            for found in filter(None, map(entry, items(value))):
                sources.add_channel(project, found, found.text)
        elif key.value == "pip":
            raise line(key, "pip:").error(
                "is outside the dependencies", "write it as `- pip:` under `dependencies:`"
            )
        else:
            why = _IGNORED.get(str(key.value), "it is not a key of an environment file")
            project.drop(line(key, f"{key.value}:"), why)
    if not any(key.value == "dependencies" for key, _ in sections):
        raise ToolpinError(
            f"`{project.path}` has no `dependencies:`",
            hint="give a conda environment file, such as the output of `conda env export`",
        )
    _mark_export(project)


def _sections(project: Project, text: str) -> list[tuple[yaml.Node, yaml.Node]]:
    """The top-level keys and values. Nodes keep their line, and `3.10` and `no` stay text."""
    require_within_limits(text, project.path, limits.LIST_VALUES)
    try:
        documents = list(yaml.compose_all(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        number = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        problem = getattr(error, "problem", None) or "a character that YAML does not allow"
        raise ToolpinError(
            f"`{project.path}`, line {number + 1}: not valid YAML: {problem}",
            hint="indent with spaces, and start the entries of a list in one column with `- `",
        ) from None
    return [pair for one in documents if isinstance(one, yaml.MappingNode) for pair in one.value]


def read_list(project: Project, text: str) -> None:
    """A spec on each line, where the build `pypi_0` marks what pip installed."""
    for number, physical in enumerate(text.split("\n"), 1):
        if content := physical.partition("#")[0].strip():
            project.count()
            line = Line(project.path, number, content)
            if found := re.fullmatch(r"([\w.-]+)=([\w.+!]+)=pypi_0", content):
                project.wants.append(Want(line, found[1], f"=={found[2]}", exact=True))
            else:
                _add_spec(project, line)
    _mark_export(project)


def _mark_export(project: Project) -> None:
    """In an export even `readline=8.2` is an exact pin. Nobody lists these packages by hand."""
    if any(want.name.startswith(("_", "ld_impl")) for want in project.wants):
        project.wants = [
            replace(want, exact=True) if want.conda and want.version else want
            for want in project.wants
        ]


def _add_spec(project: Project, line: Line) -> None:
    channel, _, text = line.text.rpartition("::")  # As written: py-rattler would make it a URL.
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError as error:
        if "bracket" in str(error):
            raise line.error(
                "has extras, which conda packages lack", "move it under `- pip:`"
            ) from None
        spec = None
    if not spec or str(spec.version or "").lstrip("=")[:1].isalpha():
        raise line.error(
            "is not a conda package", "write it like `numpy`, `numpy=1.26` or `numpy<2`"
        )
    name, build = str(spec.name.normalized), spec.build or ""
    version = "" if spec.version in (None, "*") else str(spec.version)
    if channel := channel or (spec.channel and spec.channel.name) or "":
        sources.add_channel(project, line, re.sub(r"/(linux-\w+|noarch)$", "", channel))
    exact = bool(re.fullmatch(r"==.*|\d+\.\d+\.\d+\.\*", version))
    changed = bool(channel) or str(spec) != str(MatchSpec(f"{name} {spec.version or ''}"))
    project.wants.append(Want(line, name, version, conda=True, exact=exact, changed=changed))
    if name in ("pytorch", "pytorch-cpu") and (told := _TORCH_BUILD.search(build or name)):
        value = told[1] or (f"{told[2]}.{told[3]}" if told[2] else CPU)
        project.builds.append(Build(line, value, Weight.OTHER_BUILD))
