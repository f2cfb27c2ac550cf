"""Fetching locked files with pixi's mirrors, proxies and credentials, and checking their hashes."""

import asyncio
import hashlib
import itertools
import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import rattler
from rattler.package_streaming import download_to_writer

from toolpin import console, files
from toolpin.errors import ToolpinError, network_hint
from toolpin.network.connection import ATTEMPTS, Connection, timed_out, timeout

_AT_ONCE = 8


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None
    """`None` where the lock has none."""
    path: Path
    """Where it goes. Nothing is ever there but the whole, checked file."""


def file_name(url: str) -> str:
    return Path(unquote(urlsplit(url).path)).name


def local_path(location: str, root: Path) -> Path | None:
    """The place on this machine that a locked location names, if it names one."""
    if location.startswith("file:"):
        return Path(unquote(urlsplit(location).path))
    return None if re.match(r"[\w+]+://", location) else root / location


def sha256_of(path: Path) -> str:
    return _digest_of(path, "sha256")


def _digest_of(path: Path, kind: str) -> str:
    digest = hashlib.new(kind, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def require_hash(name: str, path: Path, locked: str | None, kind: str = "sha256") -> None:
    if locked and (found := _digest_of(path, kind)) != locked:
        raise ToolpinError(
            f"`{name}` is not the file that was locked\n  locked {kind} {locked}\n"
            f"  found  {kind} {found}",
            hint="check the index or mirror, and whether `pixi.lock` was edited",
        )


def warn_of_unhashed(names: Sequence[str]) -> None:
    if listed := ", ".join(f"`{name}`" for name in names):
        console.warn(f"the lock has no hash to check {listed} against")


def fetch(downloads: Sequence[Download], connection: Connection, title: str) -> None:
    """Download or copy each file, and check its hash."""
    if not downloads:
        return
    client = rattler.Client.from_config(connection.config)

    async def fetch_all() -> None:
        slots = asyncio.Semaphore(_AT_ONCE)
        done = itertools.count(1)

        async def one(download: Download) -> None:
            async with slots:
                await _fetch(client, download, connection)
            report(next(done), len(downloads))

        # Not `as_completed`: asyncio would print a traceback for each failure after the first.
        await asyncio.gather(*map(one, downloads))

    with console.progress(title) as report:
        asyncio.run(fetch_all())


async def _fetch(client: rattler.Client, download: Download, connection: Connection) -> None:
    download.path.parent.mkdir(parents=True, exist_ok=True)
    draft = files.draft_of(download.path)
    try:
        if source := local_path(download.url, connection.root):
            _copy(source, draft)
        else:
            await _download(client, connection.with_login(download.url), draft)
        await asyncio.to_thread(require_hash, file_name(download.url), draft, download.sha256)
        draft.replace(download.path)
    finally:
        draft.unlink(missing_ok=True)


def _copy(source: Path, draft: Path) -> None:
    if not source.is_file():
        raise ToolpinError(f"the locked file `{source}` is missing", hint="restore it")
    shutil.copyfile(source, draft)


class _Sink:
    """py-rattler would report a full disk as a failed request."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.heard = time.monotonic()
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        try:
            view = memoryview(data)
            while view and self._descriptor >= 0:
                view = view[os.write(self._descriptor, view) :]
        except OSError as error:
            self.error = error
            raise
        self.heard = time.monotonic()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)


async def _download(client: rattler.Client, url: str, draft: Path) -> None:
    seconds = timeout()
    for _ in range(ATTEMPTS):
        sink = _Sink(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666))
        work = asyncio.ensure_future(download_to_writer(client, url, sink))
        try:
            while not work.done() and time.monotonic() - sink.heard < seconds:
                await asyncio.wait([work], timeout=0.1)
            stalled, failure = not work.done(), work.done() and work.exception()
        finally:
            work.cancel()
            sink.close()
        if sink.error:
            raise sink.error
        if not failure and not stalled:
            return
        if re.search(r"\b[45]\d\d [A-Z]", str(failure)):  # The client has retried those it should.
            break
    if stalled:
        raise timed_out(
            f"cannot download `{file_name(url)}`: the server sent nothing for {seconds:g} s"
        )
    reason = re.sub(r" for url \(.*?\)", "", str(failure).strip().splitlines()[0])
    raise ToolpinError(f"cannot download `{file_name(url)}`: {reason}", hint=network_hint(reason))
