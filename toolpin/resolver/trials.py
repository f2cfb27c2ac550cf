"""Putting a candidate toolchain to the real solver, and finding out why it refuses one."""

import re
from collections.abc import Sequence

from rattler import MatchSpec

from toolpin.errors import ToolpinError
from toolpin.network.repodata import Records, Unsolvable
from toolpin.resolver.solver import Solver
from toolpin.toolchain import packages
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.packages import Pin


class Trials:
    def __init__(self, solver: Solver, glibc: str) -> None:
        self._solver, self._glibc = solver, glibc
        self._platform, self._source = solver.channels.platform, solver.channels.label

    def holds(
        self,
        toolchain: Toolchain,
        pins: Sequence[Pin] | None = None,
        others: Sequence[str] | None = None,
    ) -> bool:
        pins = packages.pins(toolchain, self._platform) if pins is None else pins
        return not isinstance(self.solve(toolchain, pins, others), Unsolvable)

    def solve(
        self, toolchain: Toolchain, pins: Sequence[Pin], others: Sequence[str] | None = None
    ) -> Records | Unsolvable:
        specs = (*map(str, pins), *(self._solver.others if others is None else others))
        return self._solver.solve(specs, self._glibc, packages.cuda_floor(toolchain))

    def extras(self, toolchain: Toolchain) -> list[Pin]:
        return [pin for pin in packages.extras(toolchain) if self._solver.records(pin.name)]

    def with_extras(self, toolchain: Toolchain) -> list[Pin]:
        pins, extras = packages.pins(toolchain, self._platform), self.extras(toolchain)
        if self.holds(toolchain, pins + extras):
            return pins + extras
        for extra in extras:
            if self.holds(toolchain, [*pins, extra]):
                pins.append(extra)
        return pins

    def why_unsolvable(self, before: Toolchain, option: Toolchain) -> str:
        """The solver's refusal in one line. `before` is `option` without its last part."""
        pins = packages.pins(option, self._platform)
        alone = self.solve(option, pins, others=())
        if not isinstance(alone, Unsolvable):
            for other in self._solver.others:
                name = MatchSpec(other).name.normalized
                if not self._solver.records(str(name)):
                    raise ToolpinError(
                        f"{self._source} has no package `{name}` for {self._platform}",
                        hint="check its name; a package from PyPI is added with "
                        "`toolpin add --pypi`",
                    )
                if not self.holds(option, others=[other]):
                    return f"it clashes with the dependency `{other}`"
            return "it clashes with the workspace's dependencies, taken together"
        anywhere = self._solver.solve(tuple(map(str, pins)), "2.99", packages.cuda_floor(option))
        if not isinstance(anywhere, Unsolvable):
            return f"its packages need a newer glibc than {self._glibc}"
        kept = packages.pins(before, self._platform)
        for pin in pins[len(kept) :]:
            kept.append(pin)
            if not self.holds(option, kept, others=()):
                break
        name = kept[-1].name
        if name == "cuda-version":
            return f"{self._source} lacks torch's CUDA libraries in that version"
        lacking = re.search(r"─ ([\w.-]+)[^\n]*, for which no candidates", str(alone))
        if name == "pytorch" and lacking:
            name = lacking[1]
        return f"{self._source} has no `{name}` that fits it"
