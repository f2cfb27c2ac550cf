"""Checking built libraries from their files alone, with no GPU and no import."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from toolpin.host import elf, process
from toolpin.host.elf import Library
from toolpin.toolchain.arch import Arch, arch_list, merge_archs

TORCH_SYMBOL = re.compile(
    r"_Z(T[VISTHW]|GV)?Z?N[KRO]*(3c10|4c10d|2at|5torch|6caffe2|8pybind11)|aoti_torch_|torch_"
    r"|(_Z\d+)?THP[A-Z]"
).match
NO_DEVICE_CODE = "it was built without its CUDA code"


def identity_fault(wheel: Path, name: str, version: str | None) -> str | None:
    """A build may add a local version, such as `+cu121`."""
    built, found = parse_wheel_filename(wheel.name)[:2]
    if built != name or (version and Version(found.public) != Version(Version(version).public)):
        return f"it has built `{built} {found}`, which is not what the lock has"
    return None


def libraries(paths: Sequence[Path]) -> list[Library]:
    named = (path for path in paths if re.search(r"\.so(\.|$)", path.name))
    return [*filter(None, (elf.read_anew(str(path)) for path in named))]


def archs(built: Sequence[Library], cuobjdump: Path) -> tuple[Arch, ...]:
    """What the kernels were compiled for. nvcc also links empty code, which counts only alone."""

    def listed(option: str, kind: str) -> set[Arch]:
        said = b"".join(process.capture([cuobjdump, option, one.path]).stdout for one in built)
        names = set(re.findall(rf"\.sm_(\d+[af]?)\.{kind}", said.decode(errors="replace")))
        return {replace(Arch.parse(name), ptx=kind == "ptx") for name in names}

    kernels = listed("--list-text", "elf") | listed("--list-ptx", "ptx")
    return merge_archs(kernels or listed("--list-elf", "cubin"))


def gpu_fault(found: Sequence[Arch], target: Sequence[Arch], *, expected: bool) -> str | None:
    if not found:
        return NO_DEVICE_CODE if expected else None
    if lacking := [gpu for gpu in target if not any(one.runs_on(gpu) for one in found)]:
        return f"it has code for {arch_list(found)}, and none that runs on {arch_list(lacking)}"
    return None


def symbol_fault(built: Sequence[Library], torch_folder: Path) -> str | None:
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


def modules(built: Sequence[Library], root: Path) -> list[str]:
    """The names by which Python imports these libraries, which are under `root`."""
    found = []
    for library in built:
        *parents, file = Path(library.path).relative_to(root).parts
        name = file.partition(".")[0]
        if library.defines({f"PyInit_{name}"}) and all(map(str.isidentifier, parents)):
            found.append(".".join([*parents, name]))
    return sorted(found)
