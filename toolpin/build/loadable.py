"""Whether a package's libraries load in a locked environment, and what repairs them if not."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin.build.packages import editable
from toolpin.build.packages import installed as installed_sources
from toolpin.documents.manifest import known_packages, tool_table
from toolpin.documents.manifest.known_packages import Extension
from toolpin.system import cuda_toolkit
from toolpin.system.loading import beside_torch, inventory, verdict
from toolpin.system.loading.inventory import Installed
from toolpin.system.loading.loader import Loader
from toolpin.system.loading.needs import Fault, Needs, Torch
from toolpin.system.loading.verdict import Verdict
from toolpin.toolchain.paths import module_suffix
from toolpin.toolchain.request import OLDEST_NVCC
from toolpin.toolchain.versions import major
from toolpin.workspace.environment import Environment

FAILS = "does not load"


@dataclass(frozen=True)
class Loadable:
    environment: Environment
    builder: str = ""
    """The command that has built the libraries, if they are no locked package's."""

    @cached_property
    def _entries(self) -> Mapping[str, Extension]:
        return known_packages.of(self.environment.workspace.manifest)

    def _is_built(self, name: str) -> bool:
        """Of an attached environment, only what toolpin has just built is judged here."""
        environment = self.environment
        locked = environment.workspace.locked(environment.name, environment.installation.platform)
        return (
            bool(self.builder or environment.toolchain.attached) or name in locked.source_packages
        )

    @property
    def suffix(self) -> str:
        """The end of the name of a module for this Python."""
        return module_suffix(self.environment.toolchain.python_series, os.uname().machine)

    @cached_property
    def installed(self) -> list[Installed]:
        attached = self.environment.installation.attached
        sites = attached.path if attached else [str(self.environment.paths.site_packages)]
        return inventory.scan(map(os.path.realpath, sites), [], self.suffix)

    @cached_property
    def editable(self) -> dict[Path, Installed]:
        """What editable packages have built, by where each library is in its package's folder."""
        found = {}
        for name, built in installed_sources.every(self.environment.prefix).items():
            owner = name, built.record.wheel.split("-")[1]
            for place, file, root in editable.loaded(self.environment, name, built.libraries):
                if one := Installed.read(str(file), "", self.suffix):
                    inner = str(place.relative_to(root))
                    found[place] = replace(one, site=str(root), name=inner, owner=owner)
        return found

    def with_editable(self, files: Iterable[Installed]) -> list[Installed]:
        others = (one for one in files if Path(one.library.path).resolve() not in self.editable)
        return [*others, *self.editable.values()]

    def needs(self, coming: Mapping[Path, Installed] | None = None) -> Needs:
        """As after `import torch`. `coming` are new libraries, by where each will be installed."""
        environment, new = self.environment, coming or {}
        toolchain, paths = environment.toolchain, environment.paths
        attached = environment.installation.attached
        folder = Path(attached.folder) if attached else paths.site_packages / "torch"
        first = attached.loaded if attached else [f"{paths.compilers}/lib/libstdc++.so.6"]
        loader = Loader(str(paths.python), first, environment.variables)
        torch = Torch(toolchain.torch or "", toolchain.torch_cuda, str(folder))
        return beside_torch.needs(torch, loader, lambda: self.installed, new)

    def verdict(self, needs: Needs, name: str, files: Sequence[Installed]) -> Verdict:
        entry = self._entries.get(name := canonicalize_name(name))
        skipped = entry.skip_libraries if entry else ()
        if not self._is_built(name):
            return verdict.of_download(needs, files, skipped)
        return verdict.of_build(needs, files, skipped, self._inside(files))

    def _inside(self, files: Iterable[Installed]) -> list[Path]:
        """The folders that a library may load others from. An attached Python has no bounds."""
        environment = self.environment
        if environment.toolchain.attached:
            return [Path(os.sep)]
        folders = [environment.prefix, environment.workspace.root, *{Path(f.site) for f in files}]
        if (toolkit := environment.toolchain.nvcc_folder) and (home := environment.paths.cuda_home):
            folders += [Path(cuda_toolkit.folder_here(toolkit)), home / "lib64"]
        return [one.resolve() for one in folders]

    def hint(self, name: str, fault: Fault) -> str:
        environment, name = self.environment, canonicalize_name(name)
        toolchain, flag = environment.toolchain, environment.workspace.flag_for(environment.name)
        owner = tool_table.require_owner(environment.workspace.manifest, environment.name)
        init, table = tool_table.init_command(owner), f"`[tool.toolpin.extensions.{name}]`"
        if not toolchain.torch_cuda and fault.is_about_cuda:
            step = f"`{init} --gpu NAME` locks a torch with CUDA"
        elif fault.cuda and fault.cuda != major(toolchain.torch_cuda or "0"):
            step = f"`{init} --cuda {fault.cuda}` locks a torch for its CUDA"
            if fault.cuda < major(OLDEST_NVCC):
                step += f", if you add `--nvcc-from` with a CUDA {fault.cuda} toolkit's folder"
        elif fault.lacking and fault.cause != "torch-abi-mismatch":
            step = f"add the conda package that has `{fault.lacking}` with `toolpin add{flag}`"
        elif self._is_built(name) and fault.cause == "torch-abi-mismatch":
            step = f"take a source of `{name}` that was written for torch {toolchain.torch}"
        elif self._is_built(name):
            again = self.builder or f"toolpin install{flag}"
            step = f"link it with the code that it lacks, then run `{again}`"
        else:
            step = (
                f"add a release of `{name}` for torch {toolchain.torch} and this machine, or build "
                f"it with `toolpin add{flag} --from-source {name}`"
            )
        return f"{step}; `skip-libraries` in {table} exempts a library from this check"


def describe(found: Verdict) -> str:
    file, fault = found.worst
    return f"`{file.name}` {fault.text}".replace("\n", "\n  ")
