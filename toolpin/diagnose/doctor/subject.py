"""Which Python to examine, and with which variables."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from toolpin.activation import install_record
from toolpin.activation.variables import activate
from toolpin.errors import ToolpinError, UsageError
from toolpin.workspace import discovery


@dataclass(frozen=True)
class Subject:
    python: str
    variables: Mapping[str, str]


def choose(python: str | None, environment: str | None) -> Subject:
    if python is None:
        return _workspace(environment) or Subject(_active(), dict(os.environ))
    if environment is not None:
        raise UsageError("`--python` and `-e` each name an environment", hint="give only one")
    if found := _python_in(os.path.expanduser(python)) or _program(os.path.expanduser(python)):
        return Subject(found, dict(os.environ))
    raise UsageError(
        f"`{python}` is neither a program nor a folder with `bin/python`",
        hint="name a Python, such as `--python .venv/bin/python`",
    )


def _workspace(environment: str | None) -> Subject | None:
    if environment is None and not _is_in_workspace():
        return None
    path = discovery.find_manifest()
    name = discovery.environment_name(path, environment)
    installed = install_record.load(path, name)
    if installed and installed.toolchain["torch"]:
        return Subject(
            f"{installed.prefix}/bin/python", activate(path, name, installed, os.environ)
        )

    from toolpin.manifest import tool_table
    from toolpin.manifest.model import DEFAULT, Manifest

    manifest = Manifest.read(path)
    if environment is None and not tool_table.owners(manifest):
        return None
    tool_table.require_owner(manifest, name)
    flag = "" if name == DEFAULT else f" -e {name}"
    raise ToolpinError(
        f"the environment `{name}` of `{path}` is not installed, or has changed since",
        hint=f"run `toolpin install{flag}`, or name another environment with `--python`",
    )


def _is_in_workspace() -> bool:
    if os.path.isfile(os.environ.get(discovery.MANIFEST_VARIABLE, "")):
        return True
    try:
        return discovery.manifest_above(Path.cwd()) is not None
    except FileNotFoundError:
        return False


def _active() -> str:
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    for found in (*map(_python_in, prefixes), _program("python"), _program("python3")):
        if found:
            return found
    raise ToolpinError(
        "there is no workspace here, and no Python on `PATH`", hint="name one with `--python`"
    )


def _python_in(prefix: str) -> str | None:
    inside = (os.path.join(prefix or "?", "bin", name) for name in ("python", "python3"))
    return next(filter(None, map(_program, inside)), None)


def _program(name: str) -> str | None:
    """Links stay as they are: a venv's Python is a link to one that lacks its packages."""
    found = shutil.which(name)
    return found and os.path.abspath(found)
