"""`toolpin init`: from flags and the host to a request, and from that to the two files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolpin import console, credentials, files
from toolpin.errors import ToolpinError, UsageError
from toolpin.lockfile.check import broken_rules, request_mismatch, with_toolchains
from toolpin.locking import choose, pixi_lock
from toolpin.locking.commit import commit
from toolpin.locking.solve import solve
from toolpin.locking.target_defaults import with_defaults
from toolpin.manifest import presets, tool_table
from toolpin.manifest.draft import Draft
from toolpin.manifest.model import DEFAULT, DEFAULT_CHANNEL
from toolpin.toolchain.request import Request
from toolpin.toolchain.versions import shown
from toolpin.workspace import discovery
from toolpin.workspace.model import Workspace


@dataclass(frozen=True)
class GivenFile:
    """The file that `--from` names. It is read once, since it may be a pipe."""

    path: Path
    data: bytes
    base: Path
    """The folder in which the user runs the command."""

    @classmethod
    def read(cls, path: Path, base: Path) -> "GivenFile":
        if os.path.isdir(path):
            raise ToolpinError(
                f"`{path}` is a folder",
                hint="give its `requirements.txt`, `environment.yml`, `pyproject.toml` or lock",
            )
        return cls(path, files.read_bytes(path), base)


def initialise(
    workspace: Workspace,
    environment: str,
    asked: Request,
    channels: Sequence[str],
    frameworks: Sequence[str] = (),
    given: GivenFile | None = None,
) -> None:
    """Give `environment` a toolchain, add the project in `given`, and save both files."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", environment):
        raise UsageError(
            f"`{environment}` cannot name an environment",
            hint="pixi allows lower-case letters, digits and dashes",
        )
    _ = workspace.lock  # A lock from a newer pixi is refused before any work is done.
    chosen = [presets.find(name) for name in frameworks]
    draft = Draft(workspace.manifest)
    if workspace.manifest_path.exists():
        pixi_lock.check_manifest(workspace)
    elif above := discovery.manifest_above(workspace.root):
        console.note(f"this makes a new workspace inside the one at `{above.parent}`")
    if channels or not draft.channels(DEFAULT):
        draft.extend([draft.workspace_key, "channels"], channels or [DEFAULT_CHANNEL], front=True)
    if given:
        _adopt(workspace, draft, environment, asked, chosen, given)
    else:
        again = bool(chosen) or draft.text != workspace.manifest.text
        _pin(workspace, draft, environment, asked, chosen, again=again)
    commit(workspace, draft, solve(workspace, draft))


def _pin(
    workspace: Workspace,
    draft: Draft,
    environment: str,
    asked: Request,
    chosen: Sequence[presets.Preset],
    *,
    again: bool,
) -> None:
    """Choose the toolchain. Unless `again`, one that already fits the request stays."""
    saved = workspace.manifest
    if environment not in tool_table.owners(saved):
        request = with_defaults(asked.over(Request()), saved, environment, from_host=True)
        choose.pin(workspace, draft, environment, request, frameworks=chosen)
        return
    stored = tool_table.request(saved, environment)
    request = with_defaults(asked.over(stored), saved, environment, from_host=stored.cpu)
    if request != stored or again or not _is_locked_as_asked(workspace, environment):
        names_version = any((asked.torch, asked.cuda, asked.python, asked.gcc))
        held = {} if names_version else choose.locked_toolchains(saved, workspace.lock, environment)
        choose.pin(workspace, draft, environment, request, held, chosen)


def _adopt(
    workspace: Workspace,
    draft: Draft,
    environment: str,
    flags: Request,
    chosen: Sequence[presets.Preset],
    given: GivenFile,
) -> None:
    from toolpin.formats.projects import read_project, to_manifest

    adopted = read_project(given.path, given.data, workspace.root, given.base)
    asked = flags.over(adopted.request)
    to_manifest.carry_over(draft, environment, adopted, asked.cpu)
    refusals: list[ToolpinError] = []
    for request in dict.fromkeys([asked, *(() if flags.cuda else to_manifest.nearby_cuda(asked))]):
        try:
            _pin(workspace, draft, environment, request, chosen, again=True)
        except ToolpinError as error:
            refusals.append(error)
            continue
        if refusals:
            console.note(f"nothing fits the file's CUDA {shown(asked.cuda or '')}; taking another")
        to_manifest.carry_over_marked(draft, environment, adopted)
        return
    raise refusals[-1]


def channel_name(text: str, base: Path) -> str:
    """A `--channel` as the manifest keeps it. A folder, starting at `base`, becomes a URL."""
    if credentials.has_login(f"{text}/"):
        raise UsageError(
            f"`{text}` contains credentials, which would be written to the manifest and the lock",
            hint="leave them out, and store them with `pixi auth login`",
        )
    if not text.strip():
        raise UsageError("`--channel` is empty", hint="give a name, a URL or a folder")
    folder = base / os.path.expanduser(text)
    is_folder = text.startswith((".", "/", "~")) or (folder / "noarch").is_dir()
    return Path(os.path.realpath(folder)).as_uri() if is_folder else text


def _is_locked_as_asked(workspace: Workspace, environment: str) -> bool:
    manifest, lock = workspace.manifest, workspace.lock
    pairs = with_toolchains(manifest, lock) if lock else []
    own = [pair for pair in pairs if pair[0].environment == environment]
    return (
        len(own) == len(tool_table.request(manifest, environment).platform)
        and not any(broken_rules(manifest, *one) or request_mismatch(manifest, *one) for one in own)
        and pixi_lock.is_up_to_date(workspace)
    )
