"""Checking built libraries from their files alone, with no GPU and no import."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from toolpin import console
from toolpin.build.loadable import Loadable, describe
from toolpin.build.packages import relocation
from toolpin.documents.manifest import tool_table
from toolpin.system import process
from toolpin.system.loading.inventory import Installed
from toolpin.toolchain import facts
from toolpin.toolchain.arch import Arch, arch_list, merge_archs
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
    environment: Environment, name: str, built: Libraries, code: Set[Arch], needs_code: bool
) -> Fault | None:
    """Why the package with these libraries and this device code must not be installed."""
    if built:
        loadable = Loadable(environment)
        found = loadable.verdict(loadable.needs(built), name, [*built.values()])
        if found.is_unusable:
            return Fault(describe(found), loadable.hint(name, found.worst[1]))
    if not (home := environment.paths.cuda_home):
        return None
    if built and not (home / "bin" / "cuobjdump").exists():
        console.warn(f"the toolkit has no `cuobjdump`, so `{name}` is not checked")
        return None
    if not code:
        hint = (
            f"set its switch for CUDA in `env` of `[tool.toolpin.extensions.{name}]`, or accept "
            "this with `device-code = false` there"
        )
        return Fault("it was built without its CUDA code", hint) if needs_code else None
    target = environment.toolchain.archs
    if lacking := [gpu for gpu in target if not any(one.runs_on(gpu) for one in code)]:
        has = arch_list(merge_archs(code))
        return Fault(f"it has code for {has}, and none that runs on {arch_list(lacking)}")
    if (lacking := without_native_code(target, code)) and not runs_ptx(environment):
        only = arch_list(lacking)
        return Fault(f"it has only PTX for {only}, which the target's driver is too old for")
    return None


def without_native_code(target: Sequence[Arch], code: Set[Arch]) -> list[Arch]:
    return [gpu for gpu in target if not any(one.runs_on(gpu) for one in code if not one.ptx)]


def runs_ptx(environment: Environment) -> bool:
    """A driver that is older than nvcc runs only native code. One that is not known passes."""
    manifest, known = environment.workspace.manifest, facts.cuda(environment.toolchain.nvcc or "")
    owner = tool_table.require_owner(manifest, environment.name)
    driver = tool_table.request(manifest, owner).driver
    return not driver or not known or facts.driver_is_at_least(driver, known.driver)


def identity_fault(wheel: Path, name: str, version: str | None) -> Fault | None:
    """A build may add a local version, such as `+cu121`."""
    built, found = parse_wheel_filename(wheel.name)[:2]
    if built != name or (version and Version(found.public) != Version(Version(version).public)):
        return Fault(f"it has built `{built} {found}`, which is not what the lock has")
    return None


def device_code(environment: Environment, built: Libraries) -> set[Arch]:
    """What the kernels were compiled for. nvcc also links empty code, which counts only alone."""
    home, paths = environment.paths.cuda_home, [one.library.path for one in built.values()]
    if not home or not (cuobjdump := home / "bin" / "cuobjdump").exists():
        return set()

    def listed(option: str, kind: str) -> set[Arch]:
        said = b"".join(process.capture([cuobjdump, option, path]).stdout for path in paths)
        names = set(re.findall(rf"\.sm_(\d+[af]?)\.{kind}", said.decode(errors="replace")))
        return {replace(Arch.parse(name), ptx=kind == "ptx") for name in names}

    kernels = listed("--list-text", "elf") | listed("--list-ptx", "ptx")
    return kernels or listed("--list-elf", "cubin")


def modules(built: Libraries) -> list[str]:
    """The names by which Python imports these libraries."""
    found = []
    for one in built.values():
        *parents, file = one.name.split("/")
        name = file.partition(".")[0]
        if one.is_importable and all(map(str.isidentifier, parents)):
            found.append(".".join([*parents, name]))
    return sorted(name.removeprefix("src.") for name in found)
