"""The toolchains that a lock contains, as the requests and pins that toolpin would have written."""

from dataclasses import dataclass, replace

from rattler import MatchSpec

from toolpin import console
from toolpin.documents.lockfile import document, graph
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import known_packages
from toolpin.errors import ToolpinError, UsageError
from toolpin.lock.choose.search import Choice
from toolpin.system import cuda_toolkit
from toolpin.toolchain import pins
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.packages import Pin
from toolpin.toolchain.pins import read_toolchain
from toolpin.toolchain.request import PLATFORMS, PORTABLE_GLIBC, Request
from toolpin.toolchain.sources.pypi import PINNED
from toolpin.toolchain.versions import major, minor, release, satisfies

_TARGET = ("gpu", "arch", "driver")


@dataclass(frozen=True)
class Found:
    """The toolchain of one environment."""

    request: Request
    pins: dict[str, list[Pin]]
    """By platform."""
    pypi_pins: dict[str, dict[str, object]]
    frameworks: tuple[str, ...]


def for_building(parts: list[Locked]) -> list[Locked]:
    """The parts that are meant to build extensions. If none has a compiler, all with a torch."""
    torches = [
        one
        for one in parts
        if one.platform in PLATFORMS and ("pytorch" in one.conda or "torch" in one.pypi)
    ]
    return [
        one for one in torches if read_toolchain(one).gcc or read_toolchain(one).nvcc
    ] or torches


def find(parts: list[Locked], asked: Request) -> Found:
    """`parts` are one environment's; `asked` has the target filled in for a CUDA toolchain."""
    is_cuda = [bool(read_toolchain(one).torch_cuda) for one in parts]
    if any(is_cuda) != all(is_cuda):
        raise ToolpinError(
            f"`{parts[0].environment}` has a CUDA torch on one platform and a CPU torch on another",
            hint=f"recreate one of them, as with `--platform {parts[0].platform}`",
        )
    request = (
        asked if any(is_cuda) else replace(asked.without(*_TARGET, "cuda", "nvcc_from"), cpu=True)
    )
    request = replace(
        request,
        glibc=_glibc(parts, asked),
        platform=tuple(one.platform for one in parts),
        torch_from=asked.torch_from or read_toolchain(parts[0]).torch_from,
        nvcc_from=request.nvcc_from or _nvcc_channel(parts[0]),
    )
    frameworks = tuple(
        framework.label
        for framework in known_packages.frameworks()
        if all(
            framework.name in one.pypi
            and satisfies(read_toolchain(one).torch or "0", framework.torch)
            for one in parts
        )
    )
    return Found(
        request,
        {one.platform: _pins(one, request) for one in parts},
        {one.platform: _pypi_pins(one) for one in parts},
        frameworks,
    )


def _nvcc_channel(locked: Locked) -> str | None:
    """The channel of nvcc, if it is a CUDA 11 and so cannot be conda-forge's."""
    record = locked.conda.get("cuda-nvcc")
    is_old = record and major(str(record.version)) < 12
    return document.channel_of(record.url).rstrip("/") if record and is_old else None


def _toolchain(locked: Locked, request: Request) -> Toolchain:
    found = replace(read_toolchain(locked), archs=request.archs, nvcc_from=request.nvcc_from)
    if request.nvcc_from and not request.nvcc_channel:
        return replace(found, nvcc=cuda_toolkit.version(request.nvcc_from))
    return found


def choices(found: Found, parts: list[Locked]) -> dict[str, Choice]:
    toolchains = {one.platform: _toolchain(one, found.request) for one in parts}
    return {
        platform: Choice(
            one, found.pins[platform], [], [], one, pypi_pins=found.pypi_pins[platform]
        )
        for platform, one in toolchains.items()
    }


def require_applicable(asked: Request, parts: list[Locked]) -> None:
    given = [name for name in (*_TARGET, "cuda", "nvcc_from") if getattr(asked, name)]
    if given and not any(read_toolchain(one).torch_cuda for one in parts):
        flag = f"--{given[0].replace('_', '-')}"
        raise UsageError(
            f"the lock has a CPU torch, so `{flag}` does not apply", hint="leave it out"
        )


def _glibc(parts: list[Locked], asked: Request) -> str | None:
    sysroots = (minor(sysroot) for one in parts if (sysroot := read_toolchain(one).sysroot))
    needed = graph.highest([*sysroots, *(graph.floor(one, "__glibc") for one in parts)])
    if asked.glibc and needed and release(needed) > release(asked.glibc):
        raise ToolpinError(
            f"the lock's packages need glibc {needed}, and the target has {asked.glibc}",
            hint="leave `--glibc` out, or run the command without `--from` to lock for that glibc",
        )
    has_sysroot = all(read_toolchain(one).sysroot for one in parts)
    own = needed if has_sysroot else graph.highest([needed, PORTABLE_GLIBC])
    return asked.glibc or (None if own == PORTABLE_GLIBC else own)


def _pypi_pins(locked: Locked) -> dict[str, object]:
    toolchain = read_toolchain(locked)
    usual = pins.source_of(locked).pypi_pins(toolchain, locked.platform)
    met: dict[str, object] = {}
    for name in (one for one in PINNED if usual and one in locked.pypi):
        package = locked.pypi[name]
        if package.location.kind == "url":
            met[name] = {"url": package.location.address}
        elif name in usual:
            is_free = name != "torch" and satisfies(package.version, usual[name])
            met[name] = usual[name] if is_free else f"=={package.version}"
    return met


def _pins(locked: Locked, request: Request) -> list[Pin]:
    """toolpin's usual pins, as far as the lock meets them."""
    toolchain = _toolchain(locked, request)
    toolchain = replace(toolchain, python=toolchain.python and minor(toolchain.python))
    usual = pins.required(toolchain, locked.platform)
    met = []
    for pin in (*usual, *pins.extras(toolchain)):
        if record := locked.conda.get(pin.name):
            fits = MatchSpec(str(pin)).matches(record)
            met.append(pin if fits else Pin(pin.name, f"=={record.version}"))
    return met


def say_what_is_unusual(locked: Locked) -> None:
    """The rules ask for less than `toolpin init` would have locked."""
    toolchain = replace(read_toolchain(locked), nvcc_from=_nvcc_channel(locked))
    usual = pins.required(replace(toolchain, python="0"), locked.platform)
    odd = [
        f"`{pin}`".replace(" *`", "`")
        for pin in usual
        if pin.name not in locked.conda
        or (pin.name == "setuptools" and not MatchSpec(str(pin)).matches(locked.conda[pin.name]))
    ]
    if odd:
        console.warn(
            f"`{locked.environment}` on {locked.platform} lacks {', '.join(odd)}, which some "
            "builds need; `toolpin update torch` chooses a whole toolchain"
        )
