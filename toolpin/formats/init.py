"""`toolpin init`: from flags and the host to a request, and from that to the two files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolpin import console
from toolpin.errors import ToolpinError, UsageError
from toolpin.lockfile.model import Lock, broken_rules, unmet_wishes, with_toolchains
from toolpin.locking import choose, commit
from toolpin.locking.solve import settle
from toolpin.locking.target_defaults import with_defaults
from toolpin.manifest import draft, presets, tool_table
from toolpin.manifest.model import DEFAULT, Manifest
from toolpin.manifest.presets import Preset
from toolpin.toolchain.request import Request
from toolpin.toolchain.versions import shown
from toolpin.workspace import discovery

if TYPE_CHECKING:
    from toolpin.formats.lockfiles.reader import Source


def initialise(
    folder: Path,
    environment: str,
    asked: Request,
    channels: Sequence[str],
    frameworks: Sequence[str] = (),
    source: Path | None = None,
) -> tuple[Manifest, Lock]:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", environment):
        raise UsageError(
            f"`{environment}` cannot name an environment",
            hint="pixi allows lower-case letters, digits and dashes",
        )
    Lock.read(folder / "pixi.lock")  # One from a newer pixi is refused before any work is done.
    chosen = [presets.find(name) for name in frameworks]
    path = discovery.manifest_in(folder)
    before = Manifest.read(path) if path else None
    if before:
        commit.check(before)
    elif above := discovery.manifest_above(folder):
        console.note(f"this makes a new workspace inside the one at `{above.parent}`")
    manifest = with_channels(before or draft.new_manifest(folder, channels), channels)
    if source:
        manifest = _adopting(manifest, environment, asked, chosen, source)
    else:
        afresh = bool(chosen) or not before or manifest.text != before.text
        manifest = _pinned(manifest, environment, asked, chosen, afresh=afresh)
    manifest, lock = settle(manifest)
    commit.commit(before, manifest, lock)
    return manifest, lock


def lock_in(source: Path) -> "Source | None":
    """The lock that `--from` names; `None` for a file of another kind."""
    from toolpin.formats.lockfiles import reader
    from toolpin.formats.text import read_clean

    # A pipe can be read only once.
    if not os.path.isfile(source):
        return None
    text = read_clean(source)
    return reader.parse(text, source) if reader.format_of(source.name, text) else None


def _pinned(
    manifest: Manifest, environment: str, asked: Request, chosen: Sequence[Preset], *, afresh: bool
) -> Manifest:
    if environment not in tool_table.owners(manifest):
        request = with_defaults(asked.over(Request()), manifest, environment, from_host=True)
        return choose.pin(manifest, environment, request, frameworks=chosen)
    stored = tool_table.request(manifest, environment)
    request = with_defaults(asked.over(stored), manifest, environment, from_host=stored.cpu)
    if request == stored and not afresh and _is_settled(manifest, environment):
        return manifest
    names_version = any((asked.torch, asked.cuda, asked.python, asked.gcc))
    held = {} if names_version else choose.locked_toolchains(manifest, environment)
    return choose.pin(manifest, environment, request, held, chosen)


def _adopting(
    manifest: Manifest, environment: str, flags: Request, chosen: Sequence[Preset], source: Path
) -> Manifest:
    from toolpin.formats import projects
    from toolpin.formats.projects import to_manifest

    adopted = projects.read_project(source, manifest.root)
    asked = flags.over(adopted.request)
    manifest = to_manifest.carry_over(manifest, environment, adopted, asked.cpu)
    refusals: list[ToolpinError] = []
    for request in dict.fromkeys([asked, *(() if flags.cuda else to_manifest.nearby_cuda(asked))]):
        try:
            pinned = _pinned(manifest, environment, request, chosen, afresh=True)
        except ToolpinError as error:
            refusals.append(error)
            continue
        if refusals:
            console.note(f"nothing fits the file's CUDA {shown(asked.cuda or '')}; taking another")
        return to_manifest.carry_over_marked(pinned, environment, adopted)
    raise refusals[-1]


def with_channels(manifest: Manifest, channels: Sequence[str]) -> Manifest:
    """`manifest` with `channels` first; one that names no channel gets the default."""
    if not channels and manifest.channels(DEFAULT):
        return manifest
    editor = draft.Editor(manifest)
    editor.extend(
        [manifest.workspace_key, "channels"], channels or [draft.DEFAULT_CHANNEL], front=True
    )
    return editor.manifest


def channel_name(text: str) -> str:
    """A `--channel` as the manifest keeps it: a folder is given by its URL."""
    if console.has_credentials(f"{text}/"):
        raise UsageError(
            f"`{text}` holds credentials, which would be written to the manifest and the lock",
            hint="leave them out, and store them with `pixi auth login`",
        )
    if not text.strip():
        raise UsageError("`--channel` is empty", hint="give a name, a URL or a folder")
    is_folder = text.startswith((".", "/", "~")) or (Path(text) / "noarch").is_dir()
    return Path(os.path.realpath(os.path.expanduser(text))).as_uri() if is_folder else text


def _is_settled(manifest: Manifest, environment: str) -> bool:
    """Whether the manifest's pins, as locked, already give what it asks for."""
    if not (lock := Lock.read(manifest.lock_path)):
        return False
    own = [pair for pair in with_toolchains(manifest, lock) if pair[0].environment == environment]
    return (
        len(own) == len(tool_table.request(manifest, environment).platform)
        and not any(broken_rules(manifest, *pair) or unmet_wishes(manifest, *pair) for pair in own)
        and commit.is_current(manifest)
    )
