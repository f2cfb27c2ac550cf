"""`toolpin export`: one environment of the lock, for conda-lock, conda or micromamba."""

import hashlib
from collections.abc import Iterator, Sequence

from rattler import PackageRecord, RepoDataRecord

from toolpin import console, credentials, yaml
from toolpin.documents.lockfile import document, graph
from toolpin.documents.lockfile.document import Document
from toolpin.documents.lockfile.model import Lock, Locked
from toolpin.documents.manifest import tool_table
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError, UsageError
from toolpin.exchange.locks import conda_formats, manifest_entries
from toolpin.exchange.locks.reader import EXPLICIT
from toolpin.lock import pixi_lock
from toolpin.system import detect
from toolpin.toolchain.arch import arch_list
from toolpin.toolchain.pypi.location import Location
from toolpin.workspace.model import Workspace


def export(
    workspace: Workspace, kind: str, environment: str | None, platforms: Sequence[str], frozen: bool
) -> str:
    """The file's text. What it cannot carry is said on stderr."""
    manifest, name = workspace.manifest, workspace.environment_name(environment)
    manifest.require(name)
    lock = workspace.require_lock()
    if not frozen:
        pixi_lock.require_up_to_date(workspace)
    if (clean := credentials.public(lock.text)) != lock.text:
        console.note("credentials in URLs are left out; the installer needs its own")
        lock = Lock(clean, manifest.lock_path)
    parts = _parts(lock, name, platforms)
    if kind == EXPLICIT:
        parts = [_single(parts, asked=bool(platforms))]
        text = _explicit(parts[0])
    else:
        text = _conda_lock(workspace, lock, parts)
    left_out = [one for locked in parts for one in locked.pypi if not _carries(kind, locked, one)]
    if left_out:
        what = "PyPI packages" if kind == EXPLICIT else "local path dependencies"
        console.warn(f"{what} are not exported: {_listed(left_out)}")
    if built := [name for one in parts for name in one.conda_sources]:
        console.warn(f"not exported, since pixi builds them from source: {_listed(built)}")
    _say_what_stays(manifest, parts, kind)
    return text


def _parts(lock: Lock, name: str, platforms: Sequence[str]) -> list[Locked]:
    filled = [one for one in lock.all() if one.conda]
    document.require_among("environment", name, [one.environment for one in filled], "pixi.lock")
    parts = [one for one in filled if one.environment == name]
    for platform in platforms:
        document.require_among("platform", platform, [one.platform for one in parts], name)
    return [one for one in parts if not platforms or one.platform in platforms]


def _single(parts: list[Locked], asked: bool) -> Locked:
    if len(parts) == 1:
        return parts[0]
    here = [one for one in parts if one.platform == detect.conda_platform()]
    choices = " or ".join(f"`--platform {one.platform}`" for one in parts)
    if asked or not here:
        raise UsageError("an explicit file is for one platform", hint=f"give {choices}")
    console.note(f"an explicit file is for one platform, here {here[0].platform}; give {choices}")
    return here[0]


def _carries(kind: str, locked: Locked, name: str) -> bool:
    return kind != EXPLICIT and locked.pypi[name].location.kind != "path"


def _explicit(locked: Locked) -> str:
    lines = [
        "# Written by `toolpin export explicit`. Install it with",
        "#   micromamba create --name NAME --file THIS_FILE",
        f"# platform: {locked.platform}",
        "@EXPLICIT",
    ]
    # conda links them in the order of the file.
    for record in PackageRecord.sort_topologically(list(locked.conda.values())):
        digest = record.sha256 or record.md5
        lines.append(
            locked.conda[record.name.normalized].url + (f"#{digest.hex()}" if digest else "")
        )
    return "\n".join(lines) + "\n"


def _conda_lock(workspace: Workspace, lock: Lock, parts: list[Locked]) -> str:
    entries = {locked.platform: list(_entries(locked)) for locked in parts}
    written = yaml.load(lock.text)["environments"][parts[0].environment]
    metadata = {
        "content_hash": {
            platform: hashlib.sha256(yaml.dump(found).encode()).hexdigest()
            for platform, found in entries.items()
        },
        "channels": [
            {"url": name, "used_env_vars": []}
            for name in manifest_entries.channels(written, workspace.connection)
        ],
        "platforms": list(entries),
        "sources": [workspace.manifest_path.name],
    }
    packages = [entry for found in entries.values() for entry in found]
    data = {"version": conda_formats.CONDA_LOCK_FORMAT, "metadata": metadata, "package": packages}
    return (
        "# Written by `toolpin export conda-lock`. Install it with\n"
        "#   conda-lock install --name NAME conda-lock.yml\n" + yaml.dump(data)
    )


def _entries(locked: Locked) -> Iterator[Document]:
    def entry(name: str, version: object, manager: str, **rest: object) -> Document:
        head = {"name": name, "version": str(version), "manager": manager}
        return {**head, "platform": locked.platform, **rest, "category": "main", "optional": False}

    for name, record in sorted(locked.conda.items()):
        needs, hashes = _dependencies(record), _conda_hashes(record)
        yield entry(name, record.version, "conda", dependencies=needs, url=record.url, hash=hashes)
    for name, package in sorted(locked.pypi.items()):
        if package.location.kind != "path":
            needs = {
                one.name: str(one.specifier) or "*" for one in graph.requirements(locked, name)
            }
            place = _pip_place(package.location, package.sha256)
            yield entry(name, package.version, "pip", dependencies=needs, **place)


def _dependencies(record: RepoDataRecord) -> dict[str, str]:
    """The format has one line for a name: of two, it gets the one that bounds the version."""
    found: dict[str, str] = {}
    for spec in sorted(record.depends):
        name = graph.name_in(spec)
        found[name] = spec[len(name) :].strip()
    return found


def _conda_hashes(record: RepoDataRecord) -> dict[str, str]:
    if not record.md5:
        raise ToolpinError(
            f"conda-lock's format needs an MD5, and the lock has none for `{record.file_name}`",
            hint="use `toolpin export explicit`, which needs only the SHA-256",
        )
    return {"md5": record.md5.hex()} | ({"sha256": record.sha256.hex()} if record.sha256 else {})


def _pip_place(location: Location, sha256: str | None) -> Document:
    if location.kind == "git":
        url = f"git+{location.repository}@{location.commit}"
        url += f"#subdirectory={location.subdirectory}" if location.subdirectory else ""
        source = {"type": "url", "url": url}
        return {"url": url, "hash": {"sha256": location.commit}, "source": source}
    url = location.address.partition("#sha256=")[0]
    place: Document = {"url": url, "hash": {"sha256": sha256} if sha256 else {}}
    if location.kind == "url":
        place["source"] = {"type": "url", "url": url + (f"#sha256={sha256}" if sha256 else "")}
    return place


def _say_what_stays(manifest: Manifest, parts: list[Locked], kind: str) -> None:
    name, platforms = parts[0].environment, [one.platform for one in parts]
    sections = [
        section
        for platform in platforms
        for feature in manifest.features(name)
        for section in manifest.sections(feature, platform, "activation")
    ]
    owner = tool_table.owner_of(manifest, name)
    archs = (
        [arch_list(tool_table.archs(manifest, owner, one)) for one in platforms] if owner else []
    )
    stays = {
        "GPU architectures": [one for one in archs if one],
        "activation variables": [key for one in sections for key in manifest.table(one, "env")],
        "activation scripts": [s for one in sections for s in manifest.strings(one, "scripts")],
        "tasks": [task for one in platforms for task in manifest.tasks(name, one)],
        "other environments": [one for one in manifest.environments if one != name],
    }
    if lines := [f"{what}: {_listed(names)}" for what, names in stays.items() if names]:
        console.note("\n".join(["the format has no place for these", *lines]))
    places = [record.url for one in parts for record in one.conda.values()]
    if local := [document.channel_of(url) for url in places if url.startswith("file:")]:
        console.warn(f"the export names folders of this machine: {_listed(local)}")
    carried = [(one, name) for one in parts for name in one.pypi if _carries(kind, one, name)]
    if sources := [name for one, name in carried if name in one.source_packages]:
        console.warn(f"pip may build these against another torch, in isolation: {_listed(sources)}")
    if carried and not all("pip" in one.conda for one in parts):
        # The pip that the file lists as a PyPI package cannot install itself.
        console.warn("conda-lock installs PyPI packages with pip; run `toolpin add pip` first")


def _listed(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(names))
