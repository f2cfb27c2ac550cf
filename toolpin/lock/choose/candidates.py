"""The options for each part of a toolchain, best first, given the parts chosen before it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from toolpin.lock.choose.solver import Solver
from toolpin.toolchain import facts, rules
from toolpin.toolchain.model import WHEEL_TORCH, Toolchain, TorchBuild
from toolpin.toolchain.pypi import torch_wheels
from toolpin.toolchain.request import PORTABLE_GLIBC, Request
from toolpin.toolchain.versions import major, minor, release, satisfies, shown


class Candidates:
    """`reject(toolchain, part, reason)` hears of each option that the channels cannot give."""

    def __init__(
        self,
        solver: Solver,
        torches: list[TorchBuild],
        nvccs: Sequence[str],
        request: Request,
        reject: Callable[[Toolchain, str, str], None],
    ) -> None:
        self._solver, self._request, self._reject = solver, request, reject
        self._platform, self._source = solver.channels.platform, solver.channels.label
        self._torches, self._nvccs = torches, nvccs
        self._nvcc_source = f"`{request.nvcc_from}`" if request.nvcc_from else self._source
        self._is_wheel = request.source == WHEEL_TORCH
        self._attached = solver.attached if request.attach else None
        self._on_index = {(one.version, one.cuda) for one in torches if one.tag}
        self._target = request.target(self._platform)

    def builds(self, _: Toolchain) -> Iterator[Toolchain]:
        request = self._request
        by_version: dict[str, dict[str | None, TorchBuild]] = {}
        for torch in self._torches:
            by_version.setdefault(torch.version, {})[torch.cuda] = torch
        builds = []
        for version, by_cuda in by_version.items():
            if not satisfies(version, request.torch):
                continue
            cudas = [cuda for cuda in by_cuda if (cuda is None) == request.cpu]
            if reason := self._why_hopeless(version, cudas):
                self._reject(Toolchain(version), "torch", reason)
                continue
            for cuda in sorted(cudas, key=lambda c: (bool(by_cuda[c].tag), self._cuda_rank(c))):
                torch = by_cuda[cuda]
                build = Toolchain(version, cuda, archs=request.archs, torch_archs=torch.archs)
                build = replace(build, torch_from=request.source, nvcc_from=request.nvcc_from)
                build = replace(build, attached=self._attached)
                if cuda and (reason := self._why_no_nvcc(major(cuda))):
                    self._reject(build, "torch", reason)
                elif torch.glibc and release(torch.glibc) > release(self._target.glibc or ""):
                    self._reject(build, "torch", f"it needs glibc {torch.glibc}")
                else:
                    builds.append(build)
        yield from sorted(builds, key=self.rank)

    def rank(self, build: Toolchain) -> int:
        """A build of a lower rank beats a newer one.

        That is a torch built with the requested CUDA, over one that only tolerates its nvcc. With
        no CUDA requested it is PyPI's wheel, which other packages' wheels were built against.
        """
        if self._request.cuda or self._request.cpu:
            return not self._is_requested_cuda(build)
        return (build.torch, build.torch_cuda) in self._on_index

    def _why_hopeless(self, version: str, cudas: list[str | None]) -> str | None:
        known = facts.torch(version)
        if not known:
            return f"toolpin knows torch from {facts.versions('torch')[0]} on"
        if not self._request.cpu and known.cuda_max and (lack := self._why_no_nvcc(known.cuda_max)):
            return f"it needs CUDA {known.cuda_max} or older, and {lack}"
        if not cudas:
            source = "PyTorch" if self._is_wheel else self._source
            return f"{source} has no {'CPU' if self._request.cpu else 'CUDA'} build"
        return None

    def _why_no_nvcc(self, cuda_major: int) -> str | None:
        if not self._nvccs:
            return f"{self._nvcc_source} has no nvcc"
        if cuda_major < major(self._nvccs[-1]):
            return f"{self._nvcc_source} has no nvcc before {minor(self._nvccs[-1])}"
        return None

    def _is_requested_cuda(self, build: Toolchain) -> bool:
        return build.torch_cuda is None or satisfies(build.torch_cuda, self._request.cuda)

    def _cuda_rank(self, cuda: str | None) -> tuple[int, ...]:
        """Newest first among those that the driver supports natively, then among the rest.

        With no driver to go by, the oldest major comes first: it runs on the most machines.
        """
        if cuda is None:
            return ()
        first, second = map(int, cuda.split("."))
        if not self._request.driver:
            return first, -second
        native = facts.cuda_of_driver(self._request.driver) or "0"
        return release(cuda) > release(native), -first, -second

    def nvccs(self, build: Toolchain) -> Iterator[Toolchain]:
        own, wanted, known = build.torch_cuda or "", self._request.cuda, self._nvccs
        # conda's CUDA libraries must be at least torch's. A wheel's do not depend on nvcc.
        is_free = self._is_wheel or self._attached or self._request.nvcc_from
        oldest = () if is_free else release(own)
        compatible = [v for v in known if major(v) == major(own) and release(v) >= oldest]
        if not self._is_requested_cuda(build):
            compatible = [v for v in compatible if satisfies(v, wanted)]

        def distance(version: str) -> tuple[bool, bool, int]:
            steps = int(minor(version).split(".")[1]) - int(own.split(".")[1])
            return not satisfies(version, wanted), steps < 0, abs(steps)

        compatible.sort(key=distance)
        if not compatible:
            lack = f"{self._nvcc_source} has no nvcc for this build"
            if wanted and not self._is_requested_cuda(build):
                lack = f"this build does not go with CUDA {shown(wanted)}"
                if not any(satisfies(version, wanted) for version in known):
                    lack = f"{self._nvcc_source} has no nvcc {shown(wanted)}"
            self._reject(build, "torch", lack)
        elif minor(own) not in map(minor, known):
            self._reject(replace(build, nvcc=own), "nvcc", f"{self._nvcc_source} does not have it")
        return (replace(build, nvcc=version) for version in compatible)

    def pythons(self, partial: Toolchain) -> Iterator[Toolchain]:
        built_for = {
            series
            for torch in self._torches
            if (torch.version, torch.cuda) == (partial.torch, partial.torch_cuda)
            for series in torch.pythons
        }
        wanted = self._request.python
        usable = [v for v in self._solver.versions("python") if minor(v) in built_for]
        fitting = [version for version in usable if satisfies(version, wanted)]
        if not fitting:
            has = ", ".join(sorted(built_for, key=release))
            asked = f"not {shown(wanted)}" if usable and wanted else f"which {self._source} lacks"
            self._reject(partial, "torch", f"this build is for Python {has}, {asked}")
        order = list(dict.fromkeys(map(minor, fitting)))
        for series in sorted(order, key=torch_wheels.python_rank) if self._is_wheel else order:
            inside = [version for version in usable if minor(version) == series]
            exact = [version for version in inside if version in fitting]
            # A whole series leaves the patch release to the solver.
            for version in [series] if exact == inside else exact:
                yield replace(partial, python=version)

    def sysroots(self, partial: Toolchain) -> Iterator[Toolchain]:
        known = self._solver.versions(f"sysroot_{self._platform}")
        portable = [version for version in known if release(version) <= release(PORTABLE_GLIBC)]
        if not known:
            self._reject(partial, "torch", f"{self._source} has no sysroot for {self._platform}")
        newer = [version for version in reversed(known) if version not in portable]
        for version in portable + newer:
            yield replace(partial, sysroot=version)

    def compilers(self, partial: Toolchain) -> Iterator[Toolchain]:
        wanted = self._request.gcc
        known = self._solver.versions(f"gxx_{self._platform}")
        options = [replace(partial, gcc=version) for version in known if satisfies(version, wanted)]
        if not options:
            lack = f"{self._source} has no g++ {shown(wanted or '')}".strip()
            self._reject(partial, "torch", lack)

        def doubts(option: Toolchain) -> int:
            return sum(found.severity == "warning" for found in rules.check(option, self._target))

        def lacking(option: Toolchain) -> int:
            """How far its libstdc++ is ahead of the one that its code will be loaded with."""
            loaded = self._attached.glibcxx if self._attached else 0
            return loaded and max(0, facts.glibcxx(option.gcc or "") - loaded)

        # Compilers that the rules refuse sort first, so that each leaves its reason.
        options.sort(key=lambda o: (not rules.errors(o, self._target), doubts(o), lacking(o)))
        return iter(options)
