"""What shapes a wheel besides its source and its toolchain: variables, and a few things like them.

Which of them count is known only after a build. So a build records that list, as `reads`.
"""

import fnmatch
import importlib.metadata
import os
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

from toolpin.build.launcher.settings import Report
from toolpin.build.packages import local_files, proof, script
from toolpin.build.packages.package import SourcePackage
from toolpin.build.packages.script import Script
from toolpin.system import resources
from toolpin.system.network.download import sha256_of
from toolpin.toolchain.versions import major
from toolpin.workspace.activation import digests
from toolpin.workspace.environment import Environment

PROCESSOR, _NUMPY = "(processor)", "(numpy)"
PTX = "(ptx)"
"""Read by a wheel that has passed the proof only because the target's driver runs PTX."""
_FILE = "(file)"
"""Before the path of a file that a local package's build reads, beyond its usual inputs."""


def of_build(
    package: SourcePackage,
    found: Script,
    tools: Collection[str],
    reports: list[Report],
    wheel: Path,
) -> set[str]:
    """`tools` are the names of its build requirements."""
    reads = {*found.variables, *package.entry.reads}
    reads |= {_NUMPY} if "numpy" in tools else set()
    reads |= {PROCESSOR} if any(one.is_native for one in reports) else set()
    if package.folder:
        used = [*(Path(path) for one in reports for path in one.inputs), *found.named_files]
        with zipfile.ZipFile(wheel) as archive:
            used += local_files.copied(package.folder, archive.namelist())
        names = {os.path.relpath(path, package.folder) for path in used} - package.files.keys()
        reads |= {f"{_FILE}{name}" for name in names}
    return reads


def values(
    environment: Environment, package: SourcePackage, reads: Sequence[str], *, all_plain: bool
) -> dict[str, str]:
    """Digests of what `reads` matches now, without the workspace's path.

    `all_plain` gives those that earlier releases have recorded. They must not be stored.
    """
    present = {k: v for k, v in environment.variables.items() if not script.is_machines(k)}
    present[PROCESSOR] = resources.cpu_type()
    if PTX in reads:
        present[PTX] = str(proof.runs_ptx(environment))
    site = [str(environment.paths.site_packages)]
    for numpy in importlib.metadata.distributions(name="numpy", path=site):
        present[_NUMPY] = str(major(numpy.version))
    found = {}
    for name in {name for one in reads for name in fnmatch.filter(present, one)}:
        text = present[name].replace(str(environment.prefix), "$CONDA_PREFIX")
        text = text.replace(str(environment.workspace.root), "$PIXI_PROJECT_ROOT")
        is_variable = name in environment.variables
        is_plain = all_plain or not is_variable or digests.is_public(environment, name)
        found[name] = digests.plain(text) if is_plain else digests.private(text)
    more = more_files(package, reads).items()
    return found | {name: sha256_of(path)[:16] for name, path in more if path.is_file()}


def more_files(package: SourcePackage, reads: Sequence[str]) -> dict[str, Path]:
    folder = package.folder or Path()
    return {one: folder / one.removeprefix(_FILE) for one in reads if one.startswith(_FILE)}
