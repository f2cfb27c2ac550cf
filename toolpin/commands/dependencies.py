"""`add`, `remove`, `update` and `lock`. Each leaves a consistent workspace, or changes nothing."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin import console, files, variables
from toolpin.documents.lockfile import changes, conflicts
from toolpin.documents.lockfile.changes import Change
from toolpin.documents.lockfile.check import request_mismatch, require_valid, toolchain_of
from toolpin.documents.lockfile.model import Conflicted, Lock
from toolpin.documents.manifest import dependencies, known_packages, tool_table
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import DEFAULT, Manifest
from toolpin.documents.manifest.specs import Entry, conda_entry, is_python_place, pypi_entry
from toolpin.errors import ToolpinError, UsageError, did_you_mean
from toolpin.lock import extensions, outdated, pixi_lock
from toolpin.lock.choose import choice
from toolpin.lock.commit import commit
from toolpin.lock.pypi import local_packages
from toolpin.lock.relock import Update
from toolpin.lock.solve import solve
from toolpin.system import detect
from toolpin.system.network.repodata import channel
from toolpin.toolchain import packages
from toolpin.toolchain.model import ATTACHED_TORCH
from toolpin.toolchain.refusal import Refusal
from toolpin.tools.pixi.messages import PixiError
from toolpin.workspace.model import Workspace


def _checked_draft(workspace: Workspace, environment: str | None) -> Draft:
    manifest = workspace.manifest
    pixi_lock.check_manifest(workspace)
    for owner in tool_table.owners(manifest):
        tool_table.request(manifest, owner)
    known_packages.of(manifest)
    manifest.require(DEFAULT if environment is None else environment)
    return Draft(manifest)


def _apply(
    workspace: Workspace, draft: Draft, update: Update | None = None, *, dry_run: bool = False
) -> list[Change]:
    old, new = workspace.lock, solve(workspace, draft, update)
    if not dry_run:
        commit(workspace, draft, new)
    return changes.between(old, new)


def add(
    workspace: Workspace,
    texts: Sequence[str],
    environment: str | None,
    base: Path,
    *,
    pypi: bool,
    editable: bool,
) -> list[Change]:
    """Add dependencies. Local paths among `texts` start at the folder `base`."""
    if editable and not pypi and not all(map(is_python_place, texts)):
        raise UsageError("`--editable` is for a local PyPI package", hint="add `--pypi`")
    draft, name = _checked_draft(workspace, environment), environment or DEFAULT
    parts = workspace.lock.all() if workspace.lock else []
    from_conda = {canonicalize_name(one) for locked in parts for one in locked.conda}
    entries, prebuilt = [], []
    for text in texts:
        if is_pypi := pypi or is_python_place(text):
            entry = pypi_entry(text, base, draft.root, editable=editable)
        else:
            entry = conda_entry(text)
        dependencies.require_not_toolchain(entry.name, entry.value, name)
        is_python = is_pypi or known_packages.find(known_packages.of(draft), entry.name)
        if is_python and tool_table.source_of(draft, name) == ATTACHED_TORCH:
            words = ["toolpin", "run", *tool_table.environment_flag(name), "pip", "install"]
            raise ToolpinError(
                f"`{name}` has only the compilers for an attached environment",
                hint=f"`{shlex.join([*words, '--no-build-isolation', text])}` installs it there",
            )
        if tool_table.source_of(draft, name) == ATTACHED_TORCH:
            console.note(f"an attached environment gets only the programs of `{entry.name}`")
        details = entry.value if isinstance(entry.value, Mapping) else {}
        if editable and "path" not in details:
            raise UsageError(f"`{text}` is not a local path", hint="leave `--editable` out")
        if "channel" in details:
            entry = _with_listed_channel(workspace, name, entry)
        entry, from_channel = extensions.sources(workspace, environment, entry)
        entries.append(dependencies.rerouted(entry, from_conda, tool_table.source_of(draft, name)))
        prebuilt.append(from_channel or entries[-1])
    if prebuilt != entries:
        with suppress(PixiError, Refusal):  # conda's build clashes with another package.
            return _added(workspace, environment, prebuilt)
    try:
        return _added(workspace, environment, entries)
    except Refusal as refusal:
        flags = [
            *(["--pypi"] * pypi),
            *(["--editable"] * editable),
            *(["-e", name] * bool(environment)),
        ]
        then = f"&& {shlex.join(['toolpin', 'add', *flags, *texts])}"
        raise Refusal(
            refusal.message, *refusal.advice, arguments=refusal.arguments, then=then
        ) from None


def _added(workspace: Workspace, environment: str | None, entries: list[Entry]) -> list[Change]:
    draft = Draft(workspace.manifest)
    entries = [dependencies.from_true_source(draft, one) for one in entries]
    dependencies.prefer_sdists(draft, entries)
    dependencies.add(draft, environment, entries)
    old, new = workspace.lock, solve(workspace, draft)
    outdated.require_recent(workspace, draft, environment, entries, new)
    commit(workspace, draft, new)
    extensions.announce_builds(old, new, environment or DEFAULT)
    return changes.between(old, new)


def _with_listed_channel(workspace: Workspace, environment: str, entry: Entry) -> Entry:
    """`entry`, with its channel named as the manifest names it."""
    listed, wanted = workspace.manifest.channels(environment), entry.value["channel"]
    urls = {name: channel(name, workspace.connection).base_url for name in (*listed, wanted)}
    if found := next((name for name in listed if urls[name] == urls[wanted]), None):
        return replace(entry, value={**entry.value, "channel": found})
    raise ToolpinError(
        f"`{wanted}` is not a channel of this workspace",
        hint=f"add it first, with `toolpin init --channel {wanted}`",
    )


def remove(
    workspace: Workspace, names: Sequence[str], environment: str | None, pypi: bool
) -> list[Change]:
    draft, name = _checked_draft(workspace, environment), workspace.environment_name(environment)
    dependencies.remove(draft, name, names, pypi, alone=environment is not None)
    return _apply(workspace, draft)


def update(
    workspace: Workspace, names: Sequence[str], environment: str | None, dry_run: bool
) -> list[Change]:
    """Move `names` to their newest versions; with none, everything, the toolchain included."""
    draft = _checked_draft(workspace, environment)
    if not names or any(map(packages.flag_for, names)):
        for owner in tool_table.owners(draft):
            if environment is None or owner == tool_table.owner_of(draft, environment):
                choice.pin(workspace, draft, owner, tool_table.request(draft, owner))
    known = {
        canonicalize_name(one): one
        for locked in (workspace.lock.all() if workspace.lock else ())
        if environment in (None, locked.environment)
        for one in (*locked.conda, *locked.pypi)
    }
    chosen = []
    for name in names:
        keys = map(canonicalize_name, (name, packages.locked_name(name) or name))
        if not (found := next(filter(None, map(known.get, keys)), None)):
            hint = did_you_mean(name, list(known.values())) or "`toolpin add` adds a package"
            raise ToolpinError(f"`{name}` is not in the lock", hint=hint)
        chosen.append(found)
    return _apply(workspace, draft, Update(chosen, environment), dry_run=dry_run)


def lock(workspace: Workspace, environment: str | None, dry_run: bool) -> list[Change]:
    """Lock the manifest. A toolchain is chosen again only if its request has changed."""
    try:
        _ = workspace.lock
    except Conflicted:
        path = workspace.lock_path
        workspace.lock = conflicts.agreed(files.read_text(path), path)
        console.note("resolving the merge conflict; the versions on which both sides agree stay")
    draft, saved = _checked_draft(workspace, environment), workspace.manifest
    for owner in tool_table.owners(saved):
        if workspace.lock and _request_change(saved, workspace.lock, owner):
            held = choice.locked_toolchains(saved, workspace.lock, owner)
            request = tool_table.request(saved, owner)
            choice.pin(workspace, draft, owner, request, held, tool_table.frameworks(saved, owner))
    return _apply(workspace, draft, _asking_scripts(workspace), dry_run=dry_run)


def _asking_scripts(workspace: Workspace) -> Update | None:
    """Has the local packages' build scripts tell their requirements again, where they can run."""
    found = local_packages.with_scripts(workspace.root, workspace.lock) if workspace.lock else []
    is_here = {locked.platform for locked, _ in found} == {detect.conda_platform()}
    if not is_here or variables.turning_on("offline"):
        return None
    return Update([name for _, name in found])


def check(workspace: Workspace, environment: str | None) -> None:
    """Raise unless the lock satisfies the manifest, the request and the rules."""
    manifest, present = _checked_draft(workspace, environment), workspace.lock
    if not present or not pixi_lock.is_up_to_date(workspace):
        state = "does not satisfy the manifest" if present else "is missing"
        raise ToolpinError(f"`pixi.lock` {state}", hint="run `toolpin lock`")
    require_valid(manifest, present)
    for owner in tool_table.owners(manifest):
        if error := _request_change(manifest, present, owner):
            raise error


def _request_change(manifest: Manifest, lock: Lock, owner: str) -> ToolpinError | None:
    """How an edited `[tool.toolpin]` asks for something other than the locked toolchain."""
    request = tool_table.request(manifest, owner)
    for platform in request.platform:
        locked = lock.get(owner, platform)
        if not locked or not toolchain_of(manifest, locked).torch:
            return ToolpinError(
                f"`{owner}` has no toolchain locked for {platform}", hint="run `toolpin lock`"
            )
        if mismatch := request_mismatch(manifest, locked, request):
            return mismatch
    return None
