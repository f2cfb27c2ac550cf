"""Reading the file that describes an existing project, for `toolpin init --from`."""

import re
from pathlib import Path

from toolpin import files
from toolpin.errors import ToolpinError
from toolpin.exchange.projects import environment_yml, pyproject, requirements_txt
from toolpin.exchange.projects.mapping import adopt
from toolpin.exchange.projects.model import Adopted, Project
from toolpin.toolchain.model import CONDA_TORCH

__all__ = ["Adopted", "read_project"]

_FREEZE = "run `pip freeze > requirements.txt` in its environment, and give that file"
_PIXI = "run `toolpin init` in its folder, without `--from`"
_REFUSED = (
    # The file's name, what gives it away under another name, what it is, and the way on.
    (
        r"(uv|poetry|pdm)\.lock|pylock(\..+)?\.toml",
        r"^\[\[packages?\]\]",
        "a lock file",
        "give the `pyproject.toml` beside it",
    ),
    (r"Pipfile(\.lock)?", r'^\[packages\]|"pipfile-spec"', "Pipenv's file", _FREEZE),
    (r"pixi\.toml", r"^\[(workspace|dependencies)\]", "a pixi manifest", _PIXI),
    (r"setup\.(py|cfg)", r"^(from|import) setuptools|^\[options\]", "a build script", _FREEZE),
    (r"$^", r"^Package +Version.*\n-+ -+", "the table that `pip list` prints", _FREEZE),
)
_YAML = re.compile(r"^(name|channels|dependencies|prefix) *:(\s|$)", re.MULTILINE)
_TOML = re.compile(r"^[ \t]*\[(project|build-system|dependency-groups|tool)[\].]", re.MULTILINE)
_CONDA_LIST = re.compile(r"^(# \$ conda create |[\w.-]+=[^=\s]+=\w+$)", re.MULTILINE)


def read_project(
    path: Path, data: bytes, workspace: Path, base: Path, source: str = CONDA_TORCH
) -> Adopted:
    """What the file `path`, with the content `data`, asks for if torch comes from `source`.

    Its local paths may start at the folder `base`. They come back relative to `workspace`.
    """
    project = Project(path, workspace, base, result=Adopted(source=source, is_pip_style=True))
    text = project.text_of(path, data)
    for name, content, what, instead in _REFUSED:
        is_pyproject = path.name == "pyproject.toml" and _TOML.search(text)
        if re.fullmatch(name, path.name) or (
            re.search(content, text, re.MULTILINE) and not is_pyproject
        ):
            raise ToolpinError(f"`{path}` is {what}, which `--from` does not read", hint=instead)
    if _TOML.search(text) or path.suffix == ".toml":
        pyproject.read(project, files.decode(data, path))
    elif _YAML.search(text) or path.suffix in (".yml", ".yaml"):
        environment_yml.read(project, text)
        project.result.is_pip_style = False
    elif _CONDA_LIST.search(text):
        environment_yml.read_list(project, text)
        project.result.is_pip_style = False
    else:
        requirements_txt.read(project, path, text)
    if not project.wants and not project.builds and not project.result.dropped:
        raise ToolpinError(
            f"`{path}` lists no packages", hint="give another file, or leave `--from` out"
        )
    return adopt(project)
