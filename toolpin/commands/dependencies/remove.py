"""`toolpin remove`."""

from collections.abc import Sequence

from toolpin.commands.dependencies.change import apply, checked_draft
from toolpin.documents.lockfile.changes import Change
from toolpin.documents.manifest import dependencies
from toolpin.workspace.model import Workspace


def remove(
    workspace: Workspace, names: Sequence[str], environment: str | None, pypi: bool
) -> list[Change]:
    draft, name = checked_draft(workspace, environment), workspace.environment_name(environment)
    dependencies.remove(draft, name, names, pypi, alone=environment is not None)
    return apply(workspace, draft)
