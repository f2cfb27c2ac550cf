"""The values that inputs have now."""

import glob
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from toolpin.build.inputs import attached_site, names, variables
from toolpin.build.inputs.on_disk import OnDisk
from toolpin.build.packages import installed, proof
from toolpin.build.packages.package import SourcePackage
from toolpin.build.store import Record
from toolpin.documents.lockfile.model import Locked
from toolpin.files import Stamps, stamps
from toolpin.system import resources
from toolpin.tools.package_cache import stem
from toolpin.tools.uv import distributions
from toolpin.workspace.activation import digests
from toolpin.workspace.environment import Environment

_FEW = 8
"""Of more paths than these in one folder, the folder is watched."""


class Current(OnDisk):
    """It looks at each file once, so make a new one after a build."""

    def __init__(self, environment: Environment, locked: Locked, package: SourcePackage) -> None:
        self._environment, self._locked, self._package = environment, locked, package
        places = names.Places.of(environment, package)
        super().__init__(places, environment.variables, is_editable=package.is_editable)
        self._stamps: Stamps = {}

    def values(self, reads: Collection[str]) -> dict[str, str]:
        self.watched(reads)  # First, so that an edit from now on shows in a stamp.
        matched = variables.matching(self._environment.variables, names.of_kind("", reads))
        return {name: self._variable(name) for name in matched} | super().values(reads)

    def switches(self, reads: Collection[str]) -> dict[str, str]:
        """The variables among these whose values cannot be secrets."""
        given = self._environment.variables
        return {k: given[k] for k in reads if k in given and digests.is_switch(given[k])}

    def fits(self, record: Record) -> bool:
        """Its files first: they rule out most records, and are few."""
        named = {k: v for k, v in record.values.items() if k.startswith(names.FILE)}
        return self.values(named) == named and self.values(record.reads) == record.values

    def watched(self, reads: Collection[str]) -> Stamps:
        """While these stamps and the lock stay as they are, so do the files' values."""
        paths = {*self._paths_of([one for one in reads if names.IN_PREFIX not in one])}
        self._stamps |= stamps(paths - self._stamps.keys())
        return {path: self._stamps[path] for path in sorted(paths)}

    def _paths_of(self, reads: list[str]) -> Iterator[str]:
        for kind in (names.FILE, names.UNSEEN):
            yield from map(self.places.path, names.of_kind(kind, reads))
        probed = [*map(self.places.path, names.of_kind(names.PATH, reads))]
        crowd = Counter(map(os.path.dirname, probed))
        for path in probed:
            # Its parent tells that a path is there, and does not change with its content.
            parent = os.path.dirname(path)
            yield parent if crowd[parent] > _FEW or os.path.exists(path) else path
        for listing in names.of_kind(names.LISTING, reads):
            name, _, pattern = listing.rpartition("//")
            yield (folder := self.places.path(name))
            if inner := pattern.partition("/")[2]:
                yield from (one + inner for one in glob.glob(f"{glob.escape(folder)}/*/"))
        if names.GIT in reads:
            for part in ("HEAD", "logs/HEAD", "refs/tags", "packed-refs"):
                yield self.places.path(self._git("rev-parse", "--git-path", part).strip() or ".git")

    def _variable(self, name: str) -> str:
        environment = self._environment
        text = environment.variables[name].replace(str(environment.prefix), "$CONDA_PREFIX")
        if python := environment.installation.attached:
            text = text.replace(str(python.site), names.IN_SITE)
            text = text.replace(python.prefix, "$VIRTUAL_ENV") if python.is_venv else text
        text = text.replace(str(environment.workspace.root), "$PIXI_PROJECT_ROOT")
        return (digests.plain if digests.is_public(environment, name) else digests.private)(text)

    def _value(self, kind: str, rest: str) -> str | None:
        if kind == names.CONDA:
            return stem(self._locked.conda[rest]) if rest in self._locked.conda else None
        if kind == names.PYPI:
            return self._distribution(rest)
        if kind == names.PTX:
            return str(proof.runs_ptx(self._environment))
        if kind == names.PROCESSOR:
            return digests.plain(resources.cpu_type())
        return super()._value(kind, rest)

    def _distribution(self, name: str) -> str | None:
        if name == self._package.name:  # Its earlier build may still be installed.
            return None
        if self.places.site:
            return attached_site.identity(self.places.site, name)
        if built := installed.load(self._environment.prefix, name):
            return digests.plain(repr([built.key, sorted(built.record.values.items())]))
        version, locked = self._versions.get(name), self._locked.pypi.get(name)
        return version and f"{version} {(locked and locked.sha256) or ''}"[:40]

    def _is_hidden(self, path: str) -> bool:
        """Its own installed files are no input, or installing a build would outdate it.

        `pkg_resources` lists `site-packages`, and torch 1.13's builder imports that.
        """
        return path in self._own and all(
            os.path.join(folder, name) in self._own
            for folder, _, inside in os.walk(path)
            if os.path.basename(folder) != "__pycache__"
            for name in inside
        )

    @cached_property
    def _own(self) -> set[str]:
        """The files of the package's installed build, and the folders that lead to them."""
        present, found = distributions.find(self._environment.paths, self._package.name), set()
        for path in present.paths if present else ():
            while path not in ("", os.sep) and path not in found:
                found.add(path)
                path = os.path.dirname(path)
        return {os.path.join(self.places.prefix, one) for one in found}

    @cached_property
    def _versions(self) -> Mapping[str, str]:
        every = distributions.every(self._environment.prefix)
        return dict(distributions.name_and_version(one.info) for one in every)


def differences(was: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The most telling first."""
    changed = {name for name, _ in was.items() ^ now.items()}
    return sorted(changed, key=lambda one: (one.startswith((names.PATH, names.LISTING)), one))
