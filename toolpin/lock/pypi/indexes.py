"""Keeping in the manifest the indexes that its packages come from, and no others."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from toolpin import console, credentials
from toolpin.documents.lockfile.model import Lock
from toolpin.documents.lockfile.pypi_entries import PypiEntries
from toolpin.documents.manifest import dependencies, pypi_requirements
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import DEFAULT, Manifest
from toolpin.errors import ToolpinError
from toolpin.lock.pypi import listings
from toolpin.system.network.download import file_name
from toolpin.toolchain.pypi.location import Location
from toolpin.toolchain.request import PLATFORMS
from toolpin.tools.uv.user_indexes import KEYS, Options, url_of
from toolpin.tools.uv.user_settings import Index
from toolpin.workspace.model import Workspace

_TABLE = "pypi-options"
_EXTRAS, _LINKS = KEYS["extra"], KEYS["links"]


def start(workspace: Workspace, draft: Draft) -> None:
    """For `init`: a new workspace gets the user's main index, before any package needs it."""
    own, new = workspace.user_indexes, _unsaved(workspace, draft)
    main = draft.table(draft.pixi, _TABLE).get("index-url")
    if public := [url for key, url in new if key == _EXTRAS and own.is_public(url)]:
        # Extra indexes are asked first, and the public one must be asked last.
        _drop(draft, _EXTRAS, public)
        if main and "index-url" not in draft.table(workspace.manifest.pixi, _TABLE):
            draft.update([_TABLE], {}, remove=["index-url"])
            draft.extend([_TABLE, _EXTRAS], [] if own.is_public(main) else [main])
    if not workspace.manifest_path.exists():
        with suppress(ToolpinError):  # It stops the first command that needs an index.
            for index in own.beside(_options(draft, DEFAULT)):
                if index.kind == "index" and index.is_remote:
                    _write(workspace, draft, DEFAULT, index)


def record(workspace: Workspace, draft: Draft, entries: PypiEntries) -> None:
    """Add the user's indexes that `entries` need, and drop the new ones that they do not."""
    own, unsaved = workspace.user_indexes, _unsaved(workspace, draft)
    used = [*draft.indexes_of_builds]
    for name in pypi_requirements.environments_using(draft):
        options = _options(draft, name)
        offered = [*filter(own.can_be_shared, own.beside(options))]
        if unsaved or any(one.kind != "index" for one in offered):
            taken = dict(_taken(draft, name, entries))
            used += _used(workspace, own.added(options, offered), taken)
        for index in (one for one in offered if one.kind == "index" or own.written(one) in used):
            _write(workspace, draft, name, index)
    for key, entry in (pair for pair in unsaved if pair[1] not in used):
        _drop(draft, key, [entry])
        shown = entry if isinstance(entry, str) else next(iter(entry.values()))
        console.say(f"Dropped `{shown}`: nothing is taken from it")


def record_for_builds(workspace: Workspace, draft: Draft, lock: Lock) -> None:
    """Add the user's indexes that build requirements come from."""
    own = workspace.user_indexes
    for (name, _), builds in lock.builds.items():
        taken = {one.name: one.location.file_name for b in builds.values() for one in b.tools}
        options = _options(draft, name)
        if taken and (offered := [*filter(own.can_be_shared, own.beside(options))]):
            used = [*_used(workspace, own.added(options, offered), taken)]
            for index in (one for one in offered if own.written(one) in used):
                draft.indexes_of_builds.append(own.written(index))
                _write(workspace, draft, name, index)


def _options(manifest: Manifest, environment: str) -> Options:
    return pypi_requirements.options(manifest, manifest.features(environment))


def _unsaved(workspace: Workspace, draft: Draft) -> list[tuple[str, Any]]:
    """The extra indexes and lists of links that this command has added."""
    old, new = (one.table(one.pixi, _TABLE) for one in (workspace.manifest, draft))
    pairs = ((key, one) for key in (_EXTRAS, _LINKS) for one in new.get(key, ()))
    return [(key, one) for key, one in pairs if one not in old.get(key, ())]


def _taken(draft: Draft, environment: str, entries: PypiEntries) -> Iterator[tuple[str, str]]:
    """The packages from indexes, with their files' names. Those left to pixi have none."""
    for platform in draft.platforms(environment):
        wanted = pypi_requirements.wanted(draft, draft.features(environment), platform)
        placed = {one.name for one in wanted if one.source or one.index}
        locked = entries.packages.get((environment, platform))
        if locked is None or platform not in PLATFORMS:
            yield from ((one.name, "") for one in wanted if one.name not in placed)
        for one in locked or ():
            place = Location(one["pypi"])
            if one["name"] not in placed and place.kind in ("pypi", "path"):
                yield one["name"], place.file_name


def _used(workspace: Workspace, options: Options, taken: dict[str, str]) -> Iterator[Any]:
    """A package comes from the first extra index that has its name."""
    for entry in options.get(_LINKS, ()):
        found = listings.files(workspace, url_of(entry, workspace.root), taken, is_flat=True)
        if any(taken[n] in ("", file_name(one.location)) for n in found for one in found[n]):
            yield entry
    left = set(taken)
    for url in options.get(_EXTRAS, ()):
        if found := listings.files(workspace, url, left):
            left -= found.keys()
            yield url


def _write(workspace: Workspace, draft: Draft, environment: str, index: Index) -> None:
    """For all environments, unless they differ in their main index."""
    if credentials.has_login(index.url):
        raise ToolpinError(
            f"`{index.url}`, from `{index.origin}`, contains credentials, which would be written "
            "to the manifest and the lock",
            hint=f"put the login before the host, or into `~/.netrc`; or {index.way_out}",
        )
    keys, mains = [_TABLE], [_options(draft, one).get("index-url") for one in draft.environments]
    if DEFAULT not in draft.features(environment) or len(set(mains)) > 1:
        keys = ["feature", dependencies.own_feature(environment), _TABLE]
        draft.extend(draft.features_key(environment), keys[1:2])
    key, value = KEYS[index.kind], workspace.user_indexes.written(index)
    if index.kind == "index":
        draft.update(keys, {key: value})
    else:  # A feature's list replaces the workspace's.
        draft.extend([*keys, key], [*draft.table(draft.workspace, _TABLE).get(key, ()), value])
    console.note(f"using `{index.url}`, as `{index.origin}` says; the manifest now names it")


def _drop(draft: Draft, key: str, entries: Collection[Any]) -> None:
    draft.drop([_TABLE, key], entries)
    if not draft.table(draft.pixi, _TABLE)[key]:
        draft.update([_TABLE], {}, remove=[key])
