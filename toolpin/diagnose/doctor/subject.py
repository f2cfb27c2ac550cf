"""Which Python to examine, and with which variables."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from toolpin.activation import install_record
from toolpin.activation.variables import activate
from toolpin.errors import ToolpinError, UsageError
from toolpin.extensions import installed as installed_sources
from toolpin.manifest.model import DEFAULT
from toolpin.toolchain.paths import ToolchainPaths
from toolpin.workspace.model import Workspace


@dataclass(frozen=True)
class Subject:
    python: str
    variables: Mapping[str, str]
    modules: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The compiled modules of each package that toolpin has built."""
    failed: Mapping[str, str] = field(default_factory=dict)
    """The packages that it could not build, each with its error."""


def choose(python: str | None, workspace: Workspace | None, environment: str | None) -> Subject:
    """The Python that was named, else that of the workspace, else the active one."""
    if python is None:
        return (workspace and _installed(workspace, environment)) or Subject(
            _active(), dict(os.environ)
        )
    if environment is not None:
        raise UsageError("`--python` and `-e` each name an environment", hint="give only one")
    if found := _python_in(os.path.expanduser(python)) or _program(os.path.expanduser(python)):
        return Subject(found, dict(os.environ))
    raise UsageError(
        f"`{python}` is neither a program nor a folder with `bin/python`",
        hint="name a Python, such as `--python .venv/bin/python`",
    )


def _installed(workspace: Workspace, environment: str | None) -> Subject | None:
    path, name = workspace.manifest_path, workspace.environment_name(environment)
    installed = install_record.load(workspace, name)
    if installed and installed.toolchain.torch:
        python = ToolchainPaths.in_prefix(installed.prefix, installed.toolchain).python
        built = installed_sources.every(installed.prefix)
        modules = {
            package: one.record.modules
            for package, one in built.items()
            if package not in installed.failed
        }
        variables = activate(path, name, installed, os.environ)
        return Subject(str(python), variables, modules, installed.failed)

    from toolpin.manifest import tool_table

    manifest = workspace.manifest
    if environment is None and not tool_table.owners(manifest):
        return None
    tool_table.require_owner(manifest, name)
    flag = "" if name == DEFAULT else f" -e {name}"
    raise ToolpinError(
        f"the environment `{name}` of `{path}` is not installed, or has changed since",
        hint=f"run `toolpin install{flag}`, or name another environment with `--python`",
    )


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
