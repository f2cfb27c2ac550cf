"""Getting a package's source tree: from git with its submodules, or from an archive."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from toolpin import console, files
from toolpin.errors import ToolpinError
from toolpin.system import process
from toolpin.system.network.connection import forbidden_offline
from toolpin.tools.caches import Caches

if sys.version_info >= (3, 11, 4):
    import tarfile
else:  # It has no extraction filters, as on Debian 12.
    from backports import tarfile  # type: ignore[no-redef]


def checkout(
    caches: Caches, url: str, ref: str | None, *, offline: bool = False
) -> tuple[Path, str]:
    """A cached working tree of the repository at `ref`, and its commit."""
    home = caches.sources / hashlib.sha256(url.removesuffix(".git").encode()).hexdigest()[:16]
    if ref and re.fullmatch(r"[0-9a-f]{40}", ref) and (home / ref).is_dir():
        return home / ref, ref
    if offline:
        raise forbidden_offline([url])
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as name, console.progress(f"Fetching {url}"):
        tree = Path(name, "tree")
        _git(Path(name), url, "clone", "--filter=blob:none", "--no-checkout", "--", url, "tree")
        commit = _commit(tree, url, ref or "HEAD")
        if not (home / commit).is_dir():
            _git(tree, url, "checkout", "--quiet", "--detach", commit)
            _git(tree, url, "submodule", "update", "--init", "--recursive")
            try:
                tree.rename(home / commit)
            except OSError:
                if not (home / commit).is_dir():  # Else another process was quicker.
                    raise
    return home / commit, commit


def _commit(tree: Path, url: str, ref: str) -> str:
    for name in (f"origin/{ref}", ref):
        try:
            return _git(
                tree, url, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            )
        except ToolpinError:
            continue
    _git(tree, url, "fetch", "--", "origin", ref)  # A pull request, or a commit on no branch.
    return _git(tree, url, "rev-parse", "FETCH_HEAD")


def _git(folder: Path, url: str, *arguments: str) -> str:
    if not shutil.which("git"):
        raise ToolpinError(f"fetching `{url}` needs `git`", hint="install git")
    inside_a_hook = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in inside_a_hook}
    done = process.capture(
        ["git", *arguments], cwd=folder, env=variables | {"GIT_TERMINAL_PROMPT": "0"}
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines()
        reason = next((line for line in said if line.startswith("fatal: ")), "git failed")
        raise ToolpinError(
            f"cannot fetch `{url}`: {reason.removeprefix('fatal: ')}",
            hint="check the address, the revision and your access to the repository",
        )
    return done.stdout.decode().strip()


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack a source archive as `folder`, which must not exist yet."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        (top := Path(name, "top")).mkdir()
        try:
            if archive.suffix == ".zip":
                shutil.unpack_archive(archive, top)
            else:
                with tarfile.open(archive) as members:
                    members.extractall(top, filter="data")
        except (shutil.ReadError, tarfile.TarError) as error:
            raise ToolpinError(
                f"cannot unpack `{archive.name}`: {error}", hint="check where it comes from"
            ) from error
        entries = list(top.iterdir())
        (entries[0] if len(entries) == 1 and entries[0].is_dir() else top).rename(folder)
    return folder


def unpacked(caches: Caches, archive: Path, digest: str) -> Path:
    """A cached copy of the archive's content, for reading."""
    folder = caches.sources / digest[:16]
    if not folder.is_dir():
        draft = unpack(archive, files.draft_of(folder))
        files.discard(draft) if folder.is_dir() else draft.rename(folder)
    return folder
