"""Saving the manifest and the lock together, or not at all."""

from toolpin import files, interrupts
from toolpin.documents import name_map
from toolpin.documents.lockfile import conflicts, document
from toolpin.documents.lockfile.model import Lock
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.workspace.model import Workspace


def commit(workspace: Workspace, manifest: Manifest, lock: Lock) -> None:
    """Write both files, and make them the workspace's."""
    path, lock_path, text = workspace.manifest_path, workspace.lock_path, manifest.text
    with workspace.changing():
        old = path.read_bytes() if path.exists() else None
        if old is not None and files.decode(old, path) not in (workspace.manifest.text, text):
            raise ToolpinError(
                f"`{path}` changed while toolpin was working", hint="run the command again"
            )
        with interrupts.deferred():
            name_map.ensure(manifest, workspace.root)
            files.write(path, _with_line_ends_of(old or b"", text))
            try:
                saved = files.read_text(lock_path) if lock_path.exists() else ""
                if saved != lock.given:
                    lock.given = document.text_to_save(lock, conflicts.sides(saved)[0], manifest)
                if saved != lock.given:
                    files.write(lock_path, lock.given)
            except OSError:
                path.unlink() if old is None else files.write(path, old)
                raise
    workspace.manifest, workspace.lock = manifest, lock


def _with_line_ends_of(old: bytes, text: str) -> bytes:
    if old.replace(b"\r\n", b"\n") == text.encode():
        return old
    return (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()
