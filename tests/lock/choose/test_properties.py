"""On generated channels, the resolver agrees with a search that tries every combination."""

import itertools
import re
import shlex
from dataclasses import dataclass

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from support import channel as fake

from toolpin.errors import ToolpinError
from toolpin.lock.choose import reasons
from toolpin.lock.choose.search import Resolver
from toolpin.system.network.repodata import Channels, Unsolvable
from toolpin.toolchain import facts, packages, pins, rules
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.request import parse_request
from toolpin.toolchain.versions import release, satisfies
from toolpin.workspace.model import Workspace

PLATFORM = "linux-64"
TORCHES = ("1.13.1", "2.1.2", "2.5.0", "2.5.1", "2.10.0", "2.14.1", "3.0.0")
CUDAS = ("12.0", "12.6", None, "12.9", "13.0", "11.8")
NVCCS = ("12.6.85", "12.9.86", "13.0.88", "12.0.76", "12.1.105", "12.9.41", "13.3.33")
GCCS = ("11.4.0", "12.4.0", "13.3.0", "14.3.0", "16.1.0", "8.5.0")
PYTHONS = ("3.11.2", "3.11.9", "3.12.7")
SYSROOTS = ("2.17", "2.28", "2.34", "2.42")
# What a package's metadata can demand that no rule foresees.
SNAGS = (
    "__glibc >=2.28",
    "__glibc >=2.34",
    "absent",
    "cuda-version <12.9",
    "gxx_impl_linux-64 <13",
    "gxx_impl_linux-64 >=13",
    "python <3.11.5",
    "pytorch <2.6",
    "setuptools >=70",
    "sysroot_linux-64 >=2.28",
)
WISHES = {
    "torch": ("2.5", "2.5.0", "2.1", "2.10", "<2.6", ">=2.6"),
    "python": ("3.11", "3.12", "3.11.9", "<3.11.5"),
    "gcc": ("11", "12", "14", ">=13"),
    "glibc": ("2.17", "2.12", "2.34", "2.42"),
}
CUDA_WISHES = {
    "cuda": ("12", "12.0", "12.6", "12.9", "13", ">=12.1,<12.9"),
    "gpu": ("h100", "v100", "b200", "rtx 4090", "k80"),
    "arch": ("9.0a", "8.0+PTX", "10.1", "7.0;12.0"),
    "driver": ("515.65.01", "535.104.05", "570", "590"),
}


@dataclass
class World:
    builds: list
    """Each one's torch version, CUDA version and Python series."""
    nvccs: list
    gccs: list
    sysroots: list
    snags: list
    """The index of a package, and what it also depends on."""
    others: list

    def packages(self):
        made = [
            *(package for build in self.builds for package in fake.torch(*build)),
            fake.Package("model", "1.0"),
            fake.Package("cmake", "4.0"),
            *(package for version in self.gccs for package in fake.gcc(version)),
            *(package for version in self.nvccs for package in fake.cuda(version)),
            *fake.basics(PYTHONS, self.sysroots),
        ]
        for index, snag in self.snags:
            package = made[index % len(made)]
            if package.name != snag.split()[0]:
                package.depends = [*package.depends, snag]
        return made


def some(values, least, most):
    return st.lists(values, min_size=least, max_size=most, unique=True)


one = st.sampled_from
worlds = st.builds(
    World,
    builds=some(st.tuples(one(TORCHES), one(CUDAS), one(("3.11", "3.12"))), 3, 8),
    nvccs=some(one(NVCCS), 2, 4),
    gccs=some(one(GCCS), 2, 3),
    sysroots=some(one(SYSROOTS), 2, 3),
    snags=some(st.tuples(st.integers(0, 12) | st.integers(0, 60), one(SNAGS)), 0, 5),
    others=some(one(("model", "python <3.12", "pytorch >=2.5", "gxx <14")), 0, 2),
)


@st.composite
def requests(draw):
    cpu = draw(one((False, False, False, True)))
    menu = WISHES if cpu else WISHES | CUDA_WISHES
    flags = {name: draw(one(menu[name])) for name in draw(some(one(list(menu)), 0, 3))}
    return parse_request({**flags, "cpu": cpu})


def is_acceptable(toolchain, request):
    """Whether `toolchain` is what was asked for, and keeps the rules."""
    cudas = [version for version in (toolchain.torch_cuda, toolchain.nvcc) if version]
    return (
        len(cudas) == (0 if request.cpu else 2)
        and (request.cpu or any(satisfies(version, request.cuda) for version in cudas))
        and satisfies(toolchain.torch, request.torch)
        and satisfies(toolchain.python, request.python)
        and satisfies(toolchain.gcc, request.gcc)
        and not (cudas and release(toolchain.torch) < (2,))  # torch 1 predates CUDA 12.
        and not rules.errors(toolchain, request.target(PLATFORM))
    )


def is_installable(toolchain, request, world, channels):
    cuda = toolchain.torch_cuda
    specs = [
        f"pytorch =={toolchain.torch} {'cuda' + cuda.replace('.', '') if cuda else 'cpu'}_*",
        f"python =={toolchain.python}",
        f"gxx =={toolchain.gcc}",
        f"gxx_{PLATFORM} =={toolchain.gcc}",
        f"sysroot_{PLATFORM} =={toolchain.sysroot}",
        f"setuptools {facts.torch(toolchain.torch).setuptools}",
        "ninja",
        *world.others,
    ]
    machine = {"__glibc": request.glibc or "2.28"}
    if cuda:
        specs += [f"cuda-nvcc =={toolchain.nvcc}", *fake.HEADERS]
        machine["__cuda"] = cuda.split(".")[0]
    try:
        channels.solve(specs, machine)
    except Unsolvable:
        return False
    return True


def brute_force(world, request, channels):
    """Every toolchain that works, newest torch first."""
    builds = sorted(world.builds, key=lambda build: release(build[0]), reverse=True)
    archs = request.archs
    for (torch, cuda, series), nvcc, gcc, python, sysroot in itertools.product(
        builds, [None, *world.nvccs], world.gccs, PYTHONS, world.sysroots
    ):
        if fake.series(python) != series or bool(cuda) != bool(nvcc):
            continue
        code = facts.torch_build_archs(cuda)
        toolchain = Toolchain(torch, cuda, nvcc, gcc, python, archs, sysroot, code)
        if is_acceptable(toolchain, request) and is_installable(
            toolchain, request, world, channels
        ):
            yield toolchain


def check_choice(choice, request, world, channels):
    locked = pins.read_toolchain(
        packages.PackageSet(PLATFORM, packages.by_name(choice.records), {}), request.archs
    )
    assert locked == choice.toolchain
    assert is_acceptable(locked, request)
    assert is_installable(locked, request, world, channels)
    assert all(reasons.why(choice, request).values())


def check_hint(hint, world, channels):
    """Each command in a hint works, and locks what the hint says that it locks."""
    for flags, promise in re.findall(r"`toolpin init([^`]*)`(?: locks (.*))?", hint):
        values = {}
        for flag in " ".join(["", *shlex.split(flags)]).split(" --")[1:]:
            name, _, value = flag.partition(" ")
            values[name] = value or True
        request = parse_request(values)
        choice = reasons.choose(Resolver(channels, world.others), request)
        if request.torch_from:  # The channel knows nothing of PyTorch's wheels.
            assert not rules.errors(choice.toolchain, request.target(PLATFORM))
        else:
            check_choice(choice, request, world, channels)
        assert promise in ("", choice.toolchain.headline)
        event("a hint was followed")


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    def channels_of(world):
        channel = fake.Channel(tmp_path_factory.mktemp("c"), world.packages(), archives=False)
        return Channels([channel.url], PLATFORM, Workspace.at(channel.folder).connection)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIXI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield channels_of


@settings(max_examples=70)
@given(world=worlds, asked=st.lists(requests(), min_size=3, max_size=3))
def test_a_choice_is_sound_and_a_refusal_is_complete(serve, world, asked):
    """The requests are successive runs of `init`, each of which holds the last one's choice."""
    channels = serve(world)
    held = None
    for request in asked:
        best = next(brute_force(world, request, channels), None)
        try:
            choice, refusal = reasons.choose(Resolver(channels, world.others), request, held), None
        except ToolpinError as error:
            refusal = error
        if refusal:
            event("refused")
            assert best is None, refusal.message
            assert len(refusal.message.splitlines()) <= 1 + reasons.MOST_LINES
            check_hint(refusal.hint, world, channels)
            continue
        event("locked")
        check_choice(choice, request, world, channels)
        if not held and not request.cuda:
            assert choice.toolchain.torch == best.torch
        held = choice.toolchain
