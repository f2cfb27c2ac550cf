"""Noting a compile in the `compile_commands.json` that clangd finds above its source."""

import fcntl
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolpin import files
from toolpin.build.launcher.editors import FILE_NAME, for_clangd

_MARKS_A_PROJECT = ("pixi.toml", "pyproject.toml", "setup.py", ".git")
_NOT_THE_USERS = {"site-packages", "dist-packages", ".pixi"}
_READ_BY_CLANGD = (FILE_NAME, f"build/{FILE_NAME}", "compile_flags.txt")


def project_of(source: str) -> str:
    """The top folder of the user's project that has this file. Empty if there is none."""
    above = Path(os.path.abspath(source)).parents
    tops = (one for one in above if any((one / name).exists() for name in _MARKS_A_PROJECT))
    top = next(tops, None) if _NOT_THE_USERS.isdisjoint(above[0].parts) else None
    return str(top) if top and top != top.parent else ""


def note(
    command: Sequence[str], source: str, variables: Mapping[str, str], top: str, spare: str
) -> None:
    """In the folder `top`, or in `spare` if that would replace or hide a file of the user's."""
    with suppress(OSError):  # No build fails for the sake of an editor.
        entry = for_clangd.entry(command, source, os.getcwd(), variables)
        is_free = bool(top) and os.access(top, os.W_OK) and not _has_users_own(Path(top))
        if is_free:
            hide_from_git(Path(top), variables)
        _merge(Path(top if is_free else spare), entry)


def _has_users_own(top: Path) -> bool:
    places = (one / name for one in (top, *top.parents) for name in _READ_BY_CLANGD)
    return any(os.path.lexists(one) and not _our_entries(one) for one in places)


def _our_entries(path: Path) -> list[dict[str, Any]]:
    """There are none if the file has any other."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        entries = [] if path.is_symlink() else json.loads(path.read_bytes())
        if all(for_clangd.MARK in one["arguments"] for one in entries):
            return list(entries)
    return []


def _merge(folder: Path, entry: Mapping[str, object]) -> None:
    held = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Where there is no `flock`, a later build adds what is lost.
            fcntl.flock(held, fcntl.LOCK_EX)
        known = {one["file"]: one for one in _our_entries(folder / FILE_NAME)}
        known[entry["file"]] = dict(entry)
        lasting = [known[file] for file in sorted(known) if os.path.exists(file)]
        if lasting:
            files.write(folder / FILE_NAME, json.dumps(lasting, indent=1) + "\n")
    finally:
        os.close(held)


def hide_from_git(folder: Path, variables: Mapping[str, str]) -> None:
    """The file has this machine's paths. The rule goes into the clone, where no commit has it."""

    def git(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *words], cwd=folder, env=variables, capture_output=True)

    with suppress(OSError):
        if git("check-ignore", "--no-index", FILE_NAME).returncode == 1:
            named = git("rev-parse", "--git-path", "info/exclude").stdout.removesuffix(b"\n")
            (rules := folder / os.fsdecode(named)).parent.mkdir(exist_ok=True)
            with rules.open("ab+") as file:
                file.seek(0)
                if FILE_NAME.encode() not in file.read().splitlines():
                    file.write(f"\n{FILE_NAME}\n".encode())
