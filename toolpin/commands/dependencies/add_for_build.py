"""`toolpin add --build-for`."""

from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from toolpin.commands.dependencies.change import apply, checked_draft
from toolpin.documents.lockfile.changes import Change
from toolpin.documents.manifest import known_packages
from toolpin.documents.manifest.known_packages import Extension
from toolpin.errors import UsageError, did_you_mean
from toolpin.workspace.model import Workspace

_ENTRIES = ("tool", "toolpin", "extensions")


def add_for_build(workspace: Workspace, name: str, texts: Sequence[str]) -> list[Change]:
    """Put `texts` into the `build-requires` of the source package `name`, and lock them."""
    draft = checked_draft(workspace, None)
    built = {one for locked in workspace.require_lock().all() for one in locked.source_packages}
    entries = {one: Extension(one) for one in built} | known_packages.of(draft)
    if not (entry := known_packages.find(entries, name)) or entry.name not in built:
        raise UsageError(
            f"`{name}` is not a source package in the lock",
            hint=did_you_mean(name, sorted(built)) or "add it first, with `toolpin add`",
        )
    new = [*map(_parsed, texts)]
    names = {_name(one) for one in new}
    listed = [text for text in entry.build_requires if _name(Requirement(text)) not in names]
    keys = draft.table(draft.data, *_ENTRIES)
    key = next((one for one in keys if known_packages.find(entries, one) is entry), entry.name)
    draft.update([*_ENTRIES, key], {"build-requires": [*listed, *map(str, new)]}, absolute=True)
    return apply(workspace, draft)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _parsed(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise UsageError(
            f"`{text}` is not a requirement", hint="write it like `name` or `name>=1.2`"
        ) from None
