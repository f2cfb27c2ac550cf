"""The source packages of an install: each is kept, taken from the store, or built."""

import os
import shutil
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from toolpin import console
from toolpin.build import store
from toolpin.build.packages import failure, inputs, installed, local_files, package, sources
from toolpin.build.packages.builder import Builder, Built
from toolpin.build.packages.frontend import Interpreter
from toolpin.build.packages.package import SourcePackage
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import known_packages, pypi_requirements, tool_table
from toolpin.errors import BuildFailed, ToolpinError, did_you_mean
from toolpin.files import Stamps, stamps
from toolpin.system import clean_env
from toolpin.system.mutex import Mutex
from toolpin.system.network.download import sha256_of
from toolpin.toolchain.pypi.markers import marker_values
from toolpin.tools.uv import distributions
from toolpin.workspace import jobs, pypi_files
from toolpin.workspace.environment import Environment


@dataclass
class Outcome:
    failed: dict[str, BuildFailed] = field(default_factory=dict)
    watched: Stamps = field(default_factory=dict)
    """The local packages' files."""


class SourceInstall:
    def __init__(self, environment: Environment, locked: Locked, *, offline: bool) -> None:
        self._environment, self._locked, self._offline = environment, locked, offline
        self._workspace, self._paths = environment.workspace, environment.paths
        self.packages = package.of(self._workspace.manifest, locked)
        self._interpreter = Interpreter(
            self._paths.python,
            self._paths.site_packages,
            marker_values(locked.platform, environment.toolchain.python or ""),
            environment.variables,
            self._workspace.uv,
            self._index_settings,
            offline,
        )

    @classmethod
    def of(cls, environment: Environment, *, offline: bool) -> "SourceInstall":
        """For an environment that is installed."""
        locked = environment.workspace.locked(environment.name, environment.installation.platform)
        return cls(environment, locked, offline=offline)

    def _index_settings(self) -> dict[str, Any]:
        manifest, name = self._workspace.manifest, self._locked.environment
        options = pypi_requirements.options(manifest, manifest.features(name))
        settings = self._workspace.user_indexes.for_builds(options)
        day = tool_table.request(manifest, tool_table.require_owner(manifest, name)).as_of
        return settings | ({"exclude-newer": day} if day else {})

    def run(self, rebuild: Collection[str]) -> Outcome:
        """A package that fails is left out, and the others are installed all the same."""
        outcome = Outcome()
        self._warn_of_misspelt_entries()
        for one in self.packages:
            before = _watched(one)
            try:
                self._install(one, anew=one.name in rebuild)
            except jobs.InUse:
                raise
            except ToolpinError as error:
                self._uninstall(one)
                outcome.failed[one.name] = failure.of(one.name, error)
            if one.folder and (present := distributions.find(self._paths, one.name)):
                distributions.note_fresh(present, one.folder)
            # After a failure these are the last good build's, whose edit calls for a retry.
            if last := installed.load(self._environment.prefix, one.name):
                more = inputs.more_files(one, last.record.reads).values()
                outcome.watched |= stamps(more) | (self._in_place(one, last) or {})
            # A build may write files of its own. An edit to a compiled file meanwhile must show.
            edited = {k: v for k, v in before.items() if local_files.IS_COMPILED(Path(k).name)}
            outcome.watched |= _watched(one) | edited
        return outcome

    def unchanged(self) -> bool:
        """Whether every package is installed as it would be built now. Nothing is written."""
        return not self.due()

    def due(self) -> list[str]:
        """The packages that an install would add or replace. Nothing is written."""
        return [
            one.name
            for one in self.packages
            if not (present := installed.load(self._environment.prefix, one.name))
            or not self._is_current(one, present, self._builder(one))
        ]

    def _warn_of_misspelt_entries(self) -> None:
        own = known_packages.of(self._workspace.manifest).keys() - known_packages.built_in()
        locks = self._workspace.require_lock().all()
        for name in sorted(own - {name for locked in locks for name in locked.pypi}):
            if hint := did_you_mean(name, self._locked.source_packages):
                console.warn(f"`[tool.toolpin.extensions.{name}]` names no locked package; {hint}")

    def _install(self, one: SourcePackage, *, anew: bool) -> None:
        prefix, builder = self._environment.prefix, self._builder(one)
        present = installed.load(prefix, one.name)
        if present and not anew and self._is_current(one, present, builder):
            return
        if distributions.find(self._paths, one.name):
            jobs.protect(prefix, lambda: [one.name])
        built, one = self._obtain(one, builder, anew=anew)
        installed.forget(prefix, one.name)
        self._uninstall(one)
        origin = distributions.direct_url(
            one.location, self._workspace.root, editable=one.is_editable
        )
        distributions.install(self._paths, {built.wheel: origin})
        entry = store.place(self._home(one), built.record)
        now = installed.Installed(
            f"{self._environment.key}/{one.key}",
            self._identity(one),
            built.record,
            None if one.is_editable else str(entry.relative_to(self._workspace.caches.kernels)),
            sorted(built.record.values.keys() & clean_env.scrub(os.environ)),
        )
        installed.save(prefix, one.name, now)
        if one.is_editable:
            installed.note_in_place(self._workspace.root, one.name, now.key, built.in_place)
        builder.clear()

    def _uninstall(self, one: SourcePackage) -> None:
        if present := distributions.find(self._paths, one.name):
            distributions.uninstall(self._paths, [present])

    def _identity(self, one: SourcePackage) -> str:
        """It changes when a file is lost, or pip or plain pixi puts another build in its place."""
        present = distributions.find(self._paths, one.name)
        return sha256_of(present.info / "RECORD") if present and present.is_whole else ""

    def _in_place(self, one: SourcePackage, present: installed.Installed) -> Stamps | None:
        root = self._workspace.root
        return installed.in_place(root, one.name, present.key) if one.is_editable else {}

    def _is_current(self, one: SourcePackage, present: installed.Installed, by: Builder) -> bool:
        was, now = present.record.values, by.values(present.record.reads)
        now = {name: was[name] for name in present.outer} | now
        now |= {k: was[k] for k in was.keys() & {inputs.PROCESSOR}}  # Nodes share one prefix.
        return (
            present.key == f"{self._environment.key}/{one.key}"
            and now == was
            and self._in_place(one, present) is not None
            and present.identity == self._identity(one)
        )

    def export(self, one: SourcePackage, folder: Path, *, force: bool) -> Path:
        """Copy the package's wheel into `folder`. For an editable one, an ordinary one is built."""
        builder = self._builder(one := replace(one, is_editable=False))
        wheel = self.stored(one) or self._obtain(one, builder, anew=False)[0].wheel
        target = store.export(wheel, folder, force=force)
        builder.clear()
        return target

    def stored(self, one: SourcePackage) -> Path | None:
        """The very wheel that is installed, if the store still has it."""
        return installed.wheel(self._environment.prefix, one.name, self._workspace.caches)

    def restock(self, one: SourcePackage) -> Path | None:
        """The package's wheel in the store. It is built again if the store has lost it."""
        if wheel := self.stored(one):
            return wheel
        self._obtain(one, builder := self._builder(one), anew=False)
        builder.clear()
        found = store.find(self._home(one), builder.values)
        return self.stored(one) or (found and found[1])

    def objects(self, one: SourcePackage) -> list[Path]:
        """An editable package's compiled files in the store, built again if they are lost."""
        folder, prefix = store.objects(self._home(one)), self._environment.prefix
        if (
            (present := installed.load(prefix, one.name))
            and present.record.files
            and not folder.is_dir()
        ):
            installed.forget(prefix, one.name)
            self._install(one, anew=False)
        return [path for path in folder.rglob("*") if path.is_file()]

    def _builder(self, one: SourcePackage) -> Builder:
        return Builder(self._environment, self._interpreter, one)

    def _home(self, one: SourcePackage) -> Path:
        return store.folder(self._workspace.caches, self._environment.key, one)

    def _obtain(
        self, one: SourcePackage, builder: Builder, *, anew: bool
    ) -> tuple[Built, SourcePackage]:
        """The wheel, and the package with the files that its build has added."""
        home = self._home(one)
        with nullcontext() if one.is_editable else Mutex.EXTENSION.at(home / "lock"):
            if not anew and (found := _from_store(home, builder)):
                console.say(f"From the cache: `{one.name}`")
                return Built(*found), one
            builder.clear()
            source, earlier = self._source(one, builder.work), store.files_compiled(home)
            built = builder.build(source, earlier_files=earlier, anew=anew)
            after = one.reread()
            # A changed file that is in the wheel as it is now was written by the build itself.
            changed = {after.files.get(name) for name, _ in one.files.items() - after.files.items()}
            after = after if changed <= built.copied else one
            for place in () if one.is_editable else {home, self._home(after)}:
                store.keep(place, built.record, built.wheel)
        return built, after

    def _source(self, one: SourcePackage, work: Path) -> Path:
        """A local folder is built where it is, as pip does. Any other source is a fresh copy."""
        if one.folder:
            return one.folder
        if one.git:
            tree, _ = sources.checkout(self._workspace.caches, *one.git, offline=self._offline)
            return shutil.copytree(tree, work / "source", symlinks=True) / one.subdirectory
        own = [f for f in pypi_files.of(self._workspace, self._locked) if f.name == one.name]
        if not own:
            raise ToolpinError(f"`{one.location.address}` does not exist", hint="restore it")
        pypi_files.obtain(self._workspace.connection, own, offline=self._offline)
        return sources.unpack(own[0].path, work / "source") / one.subdirectory


def _from_store(home: Path, builder: Builder) -> tuple[store.Record, Path] | None:
    """An entry with plain digests of private values is stored again without them."""
    if found := store.find(home, builder.values):
        return found
    if not (old := store.find(home, partial(builder.values, all_plain=True))):
        return None
    record, wheel = old
    store.keep(home, replace(record, values=builder.values(record.reads)), wheel)
    if found := store.find(home, builder.values):
        shutil.rmtree(wheel.parent, ignore_errors=True)
    return found or old


def _watched(one: SourcePackage) -> Stamps:
    if not one.folder:
        return {}
    inputs = local_files.inputs(one.folder, editable=one.is_editable)
    return stamps(local_files.with_folders(one.folder, inputs))
