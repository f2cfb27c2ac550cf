"""The locked files of PyPI packages. pixi does not check their hashes, so toolpin fetches them."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from toolpin import folders
from toolpin.errors import ToolpinError
from toolpin.lockfile.model import Locked
from toolpin.manifest.model import Manifest
from toolpin.network import download
from toolpin.network.download import Download
from toolpin.workspace.lock_mode import forbidden_offline


@dataclass(frozen=True)
class PypiFile:
    name: str
    """The package's."""
    location: str
    sha256: str | None
    path: Path
    """In the store; for a file that is locked by its path, that path."""
    is_remote: bool
    md5: str | None = None
    """Only where the index gave nothing better."""

    @property
    def digest(self) -> str | None:
        """The best hash that the lock has."""
        return self.sha256 or self.md5


def store() -> Path:
    """It holds a folder for each file, named after its hash."""
    return folders.pixi_cache() / "toolpin-files"


def of(locked: Locked, root: Path) -> list[PypiFile]:
    """The wheels and source archives. Folders and git repositories are not files."""
    found = []
    for name, package in sorted(locked.pypi.items()):
        location = package.location.removeprefix("direct+")
        sha256 = locked.pypi_sha256(name)
        if location.startswith(("http://", "https://")):
            folder = sha256 or "url-" + hashlib.sha256(location.encode()).hexdigest()
            path = store() / folder / download.file_name(location)
            md5 = None if sha256 else locked.pypi_hash(name, "md5")
            found.append(PypiFile(name, location, sha256, path, is_remote=True, md5=md5))
        elif (local := download.local_path(location, root)) and local.is_file():
            found.append(PypiFile(name, location, sha256, local, is_remote=False))
    return found


def obtain(manifest: Manifest, wanted: list[PypiFile], *, offline: bool) -> None:
    """Have each file at its path, with the hash that was locked."""
    for file in wanted:
        if not file.is_remote:
            download.require_hash(file.location, file.path, file.sha256)
        elif file.sha256 and file.path.exists() and download.sha256_of(file.path) != file.sha256:
            file.path.unlink()
    missing = [file for file in wanted if not file.path.exists()]
    if missing and offline:
        raise forbidden_offline([file.path.name for file in missing])
    download.warn_of_unhashed([file.name for file in missing if not file.digest])
    work = [Download(one.location, one.sha256, one.path) for one in missing]
    download.fetch(with_logins(manifest, work), manifest.root, "Downloading PyPI packages")
    for file in wanted:
        try:
            download.require_hash(file.path.name, file.path, file.md5, "md5")
        except ToolpinError:
            file.path.unlink()
            raise


def with_logins(manifest: Manifest, work: list[Download]) -> list[Download]:
    logins = dict(_logins(manifest.pixi))
    return [Download(_with_login(one.url, logins), one.sha256, one.path) for one in work]


def _logins(value: object) -> Iterator[tuple[str, str]]:
    """The credentials in the manifest's URLs, by origin. The lock has its URLs without them."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _logins(item)
    elif isinstance(value, str) and value.startswith(("http://", "https://")):
        parts = urlsplit(value)
        login, _, host = parts.netloc.rpartition("@")
        if login:
            yield f"{parts.scheme}://{host}", login


def _with_login(url: str, logins: Mapping[str, str]) -> str:
    parts = urlsplit(url)
    login = logins.get(f"{parts.scheme}://{parts.netloc}")
    return url.replace("://", f"://{login}@", 1) if login else url
