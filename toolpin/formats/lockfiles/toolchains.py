"""The toolchains that a lock contains, as the requests and pins that toolpin would have written."""

from dataclasses import dataclass, replace

from rattler import MatchSpec

from toolpin import console
from toolpin.errors import ToolpinError, UsageError
from toolpin.formats.lockfiles import graph
from toolpin.lockfile.model import Locked
from toolpin.manifest import presets
from toolpin.resolver import pins
from toolpin.resolver.pins import read_toolchain
from toolpin.resolver.search import Choice
from toolpin.toolchain.packages import Pin
from toolpin.toolchain.request import PLATFORMS, PORTABLE_GLIBC, Request
from toolpin.toolchain.versions import minor, release, satisfies

_TARGET = ("gpu", "arch", "driver")


@dataclass(frozen=True)
class Found:
    """The toolchain of one environment."""

    request: Request
    pins: dict[str, list[Pin]]
    """By platform."""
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
    request = asked if any(is_cuda) else replace(asked.without(*_TARGET, "cuda"), cpu=True)
    request = replace(
        request, glibc=_glibc(parts, asked), platform=tuple(one.platform for one in parts)
    )
    frameworks = tuple(
        preset.name
        for preset in presets.known().values()
        if all(
            preset.package in one.pypi and satisfies(read_toolchain(one).torch or "0", preset.torch)
            for one in parts
        )
    )
    return Found(request, {one.platform: _pins(one) for one in parts}, frameworks)


def choices(found: Found, parts: list[Locked]) -> dict[str, Choice]:
    toolchains = {
        one.platform: replace(read_toolchain(one), archs=found.request.archs) for one in parts
    }
    return {p: Choice(one, found.pins[p], [], [], one) for p, one in toolchains.items()}


def require_applicable(asked: Request, parts: list[Locked]) -> None:
    given = [name for name in (*_TARGET, "cuda") if getattr(asked, name)]
    if given and not any(read_toolchain(one).torch_cuda for one in parts):
        raise UsageError(
            f"the lock has a CPU torch, so `--{given[0]}` does not apply", hint="leave it out"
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


def _pins(locked: Locked) -> list[Pin]:
    """toolpin's usual pins, as far as the lock meets them."""
    toolchain = read_toolchain(locked)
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
    toolchain = read_toolchain(locked)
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
