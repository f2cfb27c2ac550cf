"""The two ways to verify: looking, and mending."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from toolpin.activation import install_record
from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.install.prefix import ask_pixi, planned_prefix
from toolpin.install.sync import refresh
from toolpin.lockfile.model import Lock, Locked, require_sound, unmet_wishes
from toolpin.locking import commit
from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest
from toolpin.pixi.binary import find_pixi
from toolpin.pixi.run import Pixi
from toolpin.verify.comparison import Survey
from toolpin.verify.hashing import Judge
from toolpin.verify.model import Problem
from toolpin.verify.repair import clear_damage
from toolpin.verify.report import Report
from toolpin.workspace import discovery, layout
from toolpin.workspace.lock_mode import Selection


def verify(environment: str | None) -> Report:
    path = discovery.find_manifest()
    manifest, _, locked = _read(path, environment)
    prefix = _prefix(manifest, locked.environment)
    return _report(Survey(manifest.root, locked, prefix, Judge()))


def repair(selection: Selection) -> Report:
    """The lock is the standard, so it is used as it is and never written."""
    path, judge = discovery.find_manifest(), Judge()
    offline = selection.with_variables().offline
    _read(path, selection.environment)  # Bad input makes no lock files.
    with layout.install_lock(path.parent):
        with layout.workspace_lock(path.parent):
            manifest, lock, locked = _read(path, selection.environment)
            name = locked.environment
            # Whatever would make the install refuse must do so before anything is taken out.
            request = tool_table.request(manifest, tool_table.require_owner(manifest, name))
            if locked.platform not in request.platform:
                raise ToolpinError(
                    f"`{name}` has no toolchain for {locked.platform}, so only pixi installs it",
                    hint="repair it on the target machine",
                )
            require_sound(manifest, lock, only=name)
            pixi = Pixi(find_pixi(manifest, offline=offline), path)
            prefix = planned_prefix(manifest, name)
            if locked.source_packages:
                pixi.require_inert_path(manifest.name)
            is_met = not unmet_wishes(manifest, locked, request)
            is_current = is_met and commit.is_current(manifest)
            survey = Survey(manifest.root, locked, prefix, judge)
            repaired = survey.problems + clear_damage(manifest, survey, offline=offline)
        if survey.problems or not install_record.load(path, name):
            refresh(path, name, Selection(name, is_current, not is_current, offline))
            survey = Survey(manifest.root, locked, prefix, judge)
        return _report(survey, [one for one in repaired if one not in survey.problems])


def _read(path: Path, environment: str | None) -> tuple[Manifest, Lock, Locked]:
    manifest = Manifest.read(path)
    name, platform = discovery.environment_name(path, environment), detect.conda_platform()
    manifest.require(name)
    if not (lock := Lock.read(manifest.lock_path)):
        raise ToolpinError(
            "there is no `pixi.lock` to verify against",
            hint="restore it from version control, or run `toolpin lock`",
        )
    if not (locked := lock.get(name, platform)):
        raise ToolpinError(
            f"`pixi.lock` has no environment `{name}` for {platform}",
            hint="run `toolpin lock`, or verify on the target machine",
        )
    return manifest, lock, locked


def _prefix(manifest: Manifest, name: str) -> Path:
    """Found without writing or fetching anything."""
    if current := install_record.load(manifest.path, name):
        return Path(current.prefix)
    with suppress(ToolpinError):
        return ask_pixi(Pixi(find_pixi(manifest, offline=True), manifest.path), name)
    return manifest.root / ".pixi" / "envs" / name


def _report(survey: Survey, repaired: Sequence[Problem] = ()) -> Report:
    locked = survey.locked
    packages, files = len(locked.conda) + len(locked.pypi), len(survey.owners)
    prefix = survey.tree.prefix
    return Report(locked.environment, prefix, packages, files, survey.problems, list(repaired))
