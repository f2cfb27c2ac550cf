"""An installed and activated environment: what commands that run programs work with."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.paths import ToolchainPaths
from toolpin.workspace import layout
from toolpin.workspace.activation import launcher
from toolpin.workspace.activation.variables import activate
from toolpin.workspace.install_record import Installation
from toolpin.workspace.model import Workspace

_RUNS_OR_INSISTS = re.compile(r"\$\(|`|\$\{\w+:?\?").search


@dataclass(frozen=True)
class Environment:
    workspace: Workspace
    name: str
    installation: Installation
    variables: Mapping[str, str]
    """All the environment variables of a command that runs inside."""

    @property
    def toolchain(self) -> Toolchain:
        return self.installation.toolchain

    @property
    def key(self) -> str:
        return self.installation.key

    @property
    def prefix(self) -> Path:
        return self.installation.prefix

    @property
    def paths(self) -> ToolchainPaths:
        return self.installation.paths

    @property
    def state(self) -> Path:
        """A folder for toolpin's own files about this environment. Its path has no spaces."""
        return layout.state(self.prefix)

    @cached_property
    def for_users(self) -> Mapping[str, str]:
        """`variables`, with the launcher in front of the compilers."""
        return {**self.variables, **launcher.changes(self.variables, self.installation)}

    @cached_property
    def shared_variables(self) -> Mapping[str, str]:
        """Those that the manifest and the lock give, without the user's shell or scripts."""
        exports = [one for one in self.installation.exports if not _RUNS_OR_INSISTS(one[1])]
        bare = replace(self.installation, scripts=[], exports=exports)
        around = {"PATH": os.environ.get("PATH", os.defpath)}
        return activate(self.workspace.manifest_path, self.name, bare, around)
