"""Checking built libraries from their files alone, with no GPU and no import."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from toolpin.build.loadable import Loadable, describe
from toolpin.build.packages import relocation
from toolpin.documents.manifest import tool_table
from toolpin.system.loading import device_code
from toolpin.system.loading.inventory import Installed
from toolpin.toolchain import facts
from toolpin.toolchain.arch import Arch
from toolpin.workspace.environment import Environment

Libraries = Mapping[Path, Installed]
"""By where each is, or will be, installed."""


class Fault(NamedTuple):
    text: str
    hint: str | None = None


def libraries(
    environment: Environment, files: Sequence[Path], root: Path, *, in_place: bool = False
) -> dict[Path, Installed]:
    """Those among `files`, under `root`: an unpacked wheel, or a folder where they stay."""
    site, suffix, found = environment.paths.site_packages, Loadable(environment).suffix, {}
    for one in filter(None, (Installed.read(str(path), str(root), suffix) for path in files)):
        place = relocation.installed_at(Path(one.name), site, environment.prefix)
        found[root / one.name if in_place else place] = one
    return found


def fault(
    environment: Environment,
    name: str,
    built: Libraries,
    code: Set[Arch],
    needs_code: bool,
    builder: str = "",
) -> Fault | None:
    """Why the package with these libraries and this device code must not be installed."""
    if built:
        loadable = Loadable(environment, builder)
        found = loadable.verdict(loadable.needs(built), name, [*built.values()])
        if found.is_unusable:
            return Fault(describe(found), loadable.hint(name, found.worst[1]))
    if not environment.paths.cuda_home:
        return None
    if not code:
        hint = (
            f"set its switch for CUDA in `env` of `[tool.toolpin.extensions.{name}]`, or accept "
            "this with `device-code = false` there"
        )
        return Fault("it was built without its CUDA code", hint) if needs_code else None
    why = device_code.against(code, environment.toolchain.archs, runs_ptx=runs_ptx(environment))
    return Fault(why) if why else None


def runs_ptx(environment: Environment) -> bool:
    manifest = environment.workspace.manifest
    request = tool_table.request(manifest, tool_table.require_owner(manifest, environment.name))
    return facts.runs_ptx(request.driver, environment.toolchain.nvcc)


def identity_fault(wheel: Path, name: str, version: str | None) -> Fault | None:
    """A build may add a local version, such as `+cu121`."""
    built, found = parse_wheel_filename(wheel.name)[:2]
    if built != name or (version and Version(found.public) != Version(Version(version).public)):
        return Fault(f"it has built `{built} {found}`, which is not what the lock has")
    return None


def modules(built: Libraries) -> list[str]:
    """The names by which Python imports these libraries."""
    found = []
    for one in built.values():
        *parents, file = one.name.split("/")
        name = file.partition(".")[0]
        if one.is_importable and all(map(str.isidentifier, parents)):
            found.append(".".join([*parents, name]))
    return sorted(name.removeprefix("src.") for name in found)
