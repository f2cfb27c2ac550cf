"""The channels as a search uses them: asked each question only once."""

import functools
import re
from collections.abc import Sequence

from toolpin.system.network.repodata import Channels, Records, Unsolvable
from toolpin.toolchain.model import Attached
from toolpin.toolchain.versions import release


class Solver:
    """`others` are the specs that must stay installable beside a toolchain."""

    def __init__(
        self, channels: Channels, others: Sequence[str] = (), attached: Attached | None = None
    ) -> None:
        self.channels, self.attached = channels, attached
        self.others = tuple(others)
        self.records = functools.cache(channels.records)
        self._versions = functools.cache(lambda name: final_releases(self.records(name)))
        self.solve = functools.cache(self._solve)

    def versions(self, name: str) -> list[str]:
        """A package's final releases, newest first."""
        return self._versions(name)

    def _solve(self, specs: tuple[str, ...], glibc: str, cuda: str | None) -> Records | Unsolvable:
        virtual = {"__unix": "0", "__linux": "4.18", "__glibc": glibc}
        try:
            return self.channels.solve(specs, {**virtual, "__cuda": cuda} if cuda else virtual)
        except Unsolvable as error:
            return error


def final_releases(records: Records) -> list[str]:
    found = {str(record.version) for record in records}
    return sorted(filter(re.compile(r"[\d.]+").fullmatch, found), key=release, reverse=True)
