"""Checking built libraries from their files alone, with no GPU and no import."""

import re
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from toolpin import console
from toolpin.build.packages.package import SourcePackage
from toolpin.build.packages.script import Script
from toolpin.documents.manifest import tool_table
from toolpin.system import elf, process
from toolpin.system.elf import TORCH_SYMBOL, Library
from toolpin.toolchain import facts
from toolpin.toolchain.arch import Arch, arch_list, merge_archs
from toolpin.workspace.environment import Environment

NO_DEVICE_CODE = "it was built without its CUDA code"


def fault(
    environment: Environment,
    package: SourcePackage,
    script: Script,
    wheel: Path,
    files: list[Path],
    code: Set[Arch],
) -> str | None:
    """Why the package must not be installed. `files` are all that its build has made."""
    paths, built = environment.paths, _libraries(files)
    version = None if package.git else package.version
    found = _identity_fault(wheel, package.name, version)
    found = found or _symbol_fault(built, paths.site_packages / "torch")
    if found or not paths.cuda_home:
        return found
    if built and not (paths.cuda_home / "bin" / "cuobjdump").exists():
        console.warn(f"the toolkit has no `cuobjdump`, so `{package.name}` is not checked")
        return None
    if not code:
        # A package that ships its CUDA sources in place of a library compiles them at first use.
        is_deferred = not built and any(path.suffix == ".cu" for path in files)
        entry, expected = package.entry, script.has_cuda_extension and not is_deferred
        expected |= entry.covers(package.version) and bool(entry.modules)
        expected = expected if entry.device_code is None else entry.device_code
        return NO_DEVICE_CODE if expected else None
    target = environment.toolchain.archs
    if lacking := [gpu for gpu in target if not any(one.runs_on(gpu) for one in code)]:
        has = arch_list(merge_archs(code))
        return f"it has code for {has}, and none that runs on {arch_list(lacking)}"
    if (lacking := without_native_code(target, code)) and not runs_ptx(environment):
        return f"it has only PTX for {arch_list(lacking)}, which the target's driver is too old for"
    return None


def without_native_code(target: Sequence[Arch], code: Set[Arch]) -> list[Arch]:
    return [gpu for gpu in target if not any(one.runs_on(gpu) for one in code if not one.ptx)]


def runs_ptx(environment: Environment) -> bool:
    """A driver that is older than nvcc runs only native code. One that is not known passes."""
    manifest, known = environment.workspace.manifest, facts.cuda(environment.toolchain.nvcc or "")
    owner = tool_table.require_owner(manifest, environment.name)
    driver = tool_table.request(manifest, owner).driver
    return not driver or not known or facts.driver_is_at_least(driver, known.driver)


def _identity_fault(wheel: Path, name: str, version: str | None) -> str | None:
    """A build may add a local version, such as `+cu121`."""
    built, found = parse_wheel_filename(wheel.name)[:2]
    if built != name or (version and Version(found.public) != Version(Version(version).public)):
        return f"it has built `{built} {found}`, which is not what the lock has"
    return None


def _libraries(paths: Sequence[Path]) -> list[Library]:
    named = (path for path in paths if re.search(r"\.so(\.|$)", path.name))
    return [*filter(None, (elf.read_anew(str(path)) for path in named))]


def device_code(environment: Environment, files: Sequence[Path]) -> set[Arch]:
    """What the kernels were compiled for. nvcc also links empty code, which counts only alone."""
    home, built = environment.paths.cuda_home, _libraries(files)
    if not home or not (cuobjdump := home / "bin" / "cuobjdump").exists():
        return set()

    def listed(option: str, kind: str) -> set[Arch]:
        said = b"".join(process.capture([cuobjdump, option, one.path]).stdout for one in built)
        names = set(re.findall(rf"\.sm_(\d+[af]?)\.{kind}", said.decode(errors="replace")))
        return {replace(Arch.parse(name), ptx=kind == "ptx") for name in names}

    kernels = listed("--list-text", "elf") | listed("--list-ptx", "ptx")
    return kernels or listed("--list-elf", "cubin")


def _symbol_fault(built: Sequence[Library], torch_folder: Path) -> str | None:
    """Names a symbol of torch's that would be undefined at import."""
    torch = [*filter(None, map(elf.read, map(str, sorted(torch_folder.glob("lib/*.so*")))))]
    for library in built if torch else ():
        left = {name for name in library.undefined if TORCH_SYMBOL(name)}
        left = {name for name in left if not name.startswith("torch_")}  # It may be anybody's.
        for provider in (*torch, *built):
            left -= provider.defines(left) if left else set()
        if left:
            more = f" and {len(left) - 1} more" if len(left) > 1 else ""
            name, symbol = Path(library.path).name, elf.demangle(min(left))
            return f"`{name}` needs `{symbol}`{more}, which the locked torch lacks"
    return None


def modules(files: Sequence[Path], root: Path) -> list[str]:
    """The names by which Python imports the libraries among `files`, which are under `root`."""
    found = []
    for library in _libraries(files):
        *parents, file = Path(library.path).relative_to(root).parts
        name = file.partition(".")[0]
        if library.defines({f"PyInit_{name}"}) and all(map(str.isidentifier, parents)):
            found.append(".".join([*parents, name]))
    return sorted(name.removeprefix("src.") for name in found)
