"""Filling in what `conda-lock.yml` and `@EXPLICIT` files leave out and pixi needs."""

from pathlib import Path

from packaging.requirements import Requirement
from rattler import MatchSpec, RepoDataRecord
from rattler.exceptions import InvalidMatchSpecError

from toolpin import console, yaml
from toolpin.documents import name_map
from toolpin.documents.lockfile import document
from toolpin.documents.lockfile.document import Document
from toolpin.documents.lockfile.model import Lock, Locked
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.exchange.locks.reader import EXPLICIT, GivenLock
from toolpin.system.network.connection import Connection
from toolpin.system.network.repodata import Channels
from toolpin.toolchain.pypi import pypi_names


def completed(source: GivenLock, lock: Lock, connection: Connection, index: str | None) -> Lock:
    """The same files, with their sizes, constraints and missing hashes from their channels."""
    data, parts = yaml.load_typed(lock.text), lock.all()
    listed = _listed(source, parts, connection)
    entries = {one.get("pypi") or document.as_url(one["conda"]): one for one in data["packages"]}
    for url, record in listed.items():
        if url in entries:
            _fill(entries[url], record, source.origin)
    unmet = {one for locked in parts for one in _drop_unmet(locked, entries)}
    if unmet:
        console.warn(f"the lock does not meet these requirements: {', '.join(sorted(unmet))}")
    for name in {one.environment for one in parts if one.pypi}:
        data["environments"][name]["indexes"] = [index]
    return document.as_pixi_writes(yaml.dump(data), source.origin)


def _listed(
    source: GivenLock, parts: list[Locked], connection: Connection
) -> dict[str, RepoDataRecord]:
    wanted: dict[tuple[str, str], set[str]] = {}
    for locked in parts:
        for name, record in locked.conda.items():
            wanted.setdefault((document.channel_of(record.url), locked.platform), set()).add(name)
    found: dict[str, RepoDataRecord] = {}
    failures: dict[str, None] = {}
    with console.progress("Reading the packages' details from their channels"):
        for (channel, platform), packages in wanted.items():
            try:
                records = Channels([channel], platform, connection).records_of(sorted(packages))
                found |= {record.url: record for record in records}
            except ToolpinError as error:
                if source.format == EXPLICIT:  # Nothing else says what depends on what.
                    raise
                failures[error.message.splitlines()[0]] = None
    for reason in failures:
        console.warn(f"going by the file alone, which has no sizes or constraints: {reason}")
    return found


def _fill(entry: Document, record: RepoDataRecord, origin: Path) -> None:
    for kind, digest in (("sha256", record.sha256), ("md5", record.md5)):
        if digest and entry.setdefault(kind, digest.hex()) != digest.hex():
            raise ToolpinError(
                f"`{record.file_name}` has the {kind} {entry[kind]} in `{origin}`, and "
                f"{digest.hex()} in its channel",
                hint="check the channel or mirror, and whether the file was edited",
            )
    details = {
        "channel": document.channel_of(record.url).rstrip("/"),
        "build_number": record.build_number,
        "depends": list(record.depends),
        "constrains": list(record.constrains),
        "track_features": list(record.track_features),
        "python_site_packages_path": record.python_site_packages_path,
        "license": record.license,
        "license_family": record.license_family,
        "size": record.size,
        "timestamp": record.timestamp and round(record.timestamp.timestamp() * 1000),
    }
    entry |= {key: value for key, value in details.items() if value}
    entry["noarch"] = "python" if record.noarch.python else record.noarch.generic and "generic"


def _drop_unmet(locked: Locked, entries: dict[str, Document]) -> list[str]:
    """pixi would solve again for these. A channel may have tightened them since the locking."""
    unmet = []
    for name, record in locked.conda.items():
        entry = entries.get(record.url, {})
        for key in ("depends", "constrains"):
            for spec in [s for s in entry.get(key, []) if not _is_met(s, locked, key)]:
                entry[key].remove(spec)
                unmet.append(f"`{spec}` of {name}")
    for package in locked.pypi.values():
        entry = entries.get(package.location.text, {})
        kept = [one for one in entry.get("requires_dist", []) if _is_provided(one, locked)]
        entry["requires_dist"] = kept
    return unmet


def _is_met(text: str, locked: Locked, key: str) -> bool:
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError:
        return False
    if (name := str(spec.name.normalized)) not in locked.conda:
        return key == "constrains" or name.startswith("__")
    return spec.matches(locked.conda[name])


def _is_provided(text: str, locked: Locked) -> bool:
    """conda-lock drops markers and extras, so it may list what was never needed."""
    wanted = Requirement(text)
    twin = pypi_names.conda_name(wanted.name)
    package = locked.pypi.get(wanted.name) or (
        locked.conda.get(twin) if pypi_names.provides_module(twin) else None
    )
    return bool(package and wanted.specifier.contains(str(package.version), prereleases=True))


def labelled(manifest: Manifest, lock: Lock) -> Lock:
    """`lock` with the PyPI names of its conda packages, if PyPI packages may rely on those."""
    if not name_map.is_declared(manifest):
        return lock
    data = name_map.labelled(manifest, yaml.load_typed(lock.text))
    return document.as_pixi_writes(yaml.dump(data), manifest.lock_path)
