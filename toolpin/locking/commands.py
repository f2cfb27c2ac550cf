"""The commands that change a workspace. Each leaves a consistent one, or changes nothing."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin.errors import ToolpinError, UsageError, did_you_mean
from toolpin.lockfile import changes
from toolpin.lockfile.changes import Change
from toolpin.lockfile.model import Lock, require_sound, unmet_wishes
from toolpin.locking import choose, commit
from toolpin.locking.solve import settle
from toolpin.manifest import dependencies, tool_table
from toolpin.manifest.model import DEFAULT, Manifest
from toolpin.manifest.specs import conda_entry, pypi_entry
from toolpin.workspace import discovery

_PACKAGES = {"torch": "pytorch", "nvcc": "cuda-nvcc", "g++": "gxx"}


def open_manifest(environment: str | None = None) -> Manifest:
    manifest = Manifest.read(discovery.find_manifest())
    commit.check(manifest)
    for owner in tool_table.owners(manifest):
        tool_table.request(manifest, owner)
    if environment is not None:
        manifest.require(environment)
    return manifest


def apply(
    before: Manifest, after: Manifest, command: Sequence[str] = ("lock",), *, dry_run: bool = False
) -> list[Change]:
    old = Lock.read(before.lock_path)
    after, lock = settle(after, command)
    if not dry_run:
        commit.commit(before, after, lock)
    return changes.between(old, lock)


def add(texts: Sequence[str], environment: str | None, pypi: bool, editable: bool) -> list[Change]:
    if editable and not pypi:
        raise UsageError("`--editable` is for a local PyPI package", hint="add `--pypi`")
    manifest = open_manifest(environment)
    lock = Lock.read(manifest.lock_path)
    from_conda = {name for locked in (lock.all() if lock else ()) for name in locked.conda}
    entries = []
    for text in texts:
        if pypi:
            entry = pypi_entry(text, Path.cwd(), manifest.root, editable=editable)
        else:
            entry = conda_entry(text)
        dependencies.require_not_toolchain(entry.name, entry.value, environment or DEFAULT)
        details = entry.value if isinstance(entry.value, dict) else {}
        if editable and "path" not in details:
            raise UsageError(f"`{text}` is not a local path", hint="leave `--editable` out")
        if (channel := details.get("channel")) and channel not in manifest.channels(
            environment or DEFAULT
        ):
            raise ToolpinError(
                f"`{channel}` is not a channel of this workspace",
                hint=f"add it first, with `toolpin init --channel {channel}`",
            )
        entries.append(dependencies.rerouted(entry, from_conda))
    return apply(manifest, dependencies.add(manifest, environment, entries))


def remove(names: Sequence[str], environment: str | None, pypi: bool) -> list[Change]:
    manifest = open_manifest(environment)
    name = discovery.environment_name(manifest.path, environment)
    return apply(
        manifest, dependencies.remove(manifest, name, names, pypi, alone=environment is not None)
    )


def update(names: Sequence[str], environment: str | None, dry_run: bool) -> list[Change]:
    """Move `names` to their newest versions; with none, everything, the toolchain included."""
    before = manifest = open_manifest(environment)
    if not names or any(map(dependencies.is_toolchain_part, names)):
        owners = tool_table.owners(manifest)
        if environment is not None:
            owners = [
                owner for owner in owners if owner == tool_table.owner_of(manifest, environment)
            ]
        for owner in owners:
            manifest = choose.pin(manifest, owner, tool_table.request(manifest, owner))
    locked = [_locked_name(before, environment, name) for name in names]
    only = ["--environment", environment] if environment is not None else []
    return apply(before, manifest, ["update", *only, *locked], dry_run=dry_run)


def _locked_name(manifest: Manifest, environment: str | None, name: str) -> str:
    lock = Lock.read(manifest.lock_path)
    known = {
        canonicalize_name(one): one
        for locked in (lock.all() if lock else ())
        if environment in (None, locked.environment)
        for one in (*locked.conda, *locked.pypi)
    }
    if found := known.get(canonicalize_name(_PACKAGES.get(name.lower(), name))):
        return found
    hint = did_you_mean(name, list(known.values())) or "`toolpin add` adds a package"
    raise ToolpinError(f"`{name}` is not in the lock", hint=hint)


def lock(before: Manifest, dry_run: bool) -> list[Change]:
    """Lock what the manifest says, choosing afresh only a toolchain whose request has changed."""
    manifest = before
    present = Lock.read(manifest.lock_path)
    for owner in tool_table.owners(before):
        if present and _outgrown(before, present, owner):
            request = tool_table.request(before, owner)
            held = choose.locked_toolchains(before, owner)
            frameworks = tool_table.frameworks(before, owner)
            manifest = choose.pin(manifest, owner, request, held, frameworks)
    return apply(before, manifest, dry_run=dry_run)


def check(manifest: Manifest) -> None:
    """Raise unless the lock satisfies the manifest, the request and the rules."""
    present = Lock.read(manifest.lock_path)
    if not present or not commit.is_current(manifest):
        state = "does not satisfy the manifest" if present else "is missing"
        raise ToolpinError(f"`pixi.lock` {state}", hint="run `toolpin lock`")
    require_sound(manifest, present)
    for owner in tool_table.owners(manifest):
        if complaint := _outgrown(manifest, present, owner):
            raise complaint


def _outgrown(manifest: Manifest, lock: Lock, owner: str) -> ToolpinError | None:
    """How an edited `[tool.toolpin]` asks for something other than the locked toolchain."""
    request = tool_table.request(manifest, owner)
    for platform in request.platform:
        locked = lock.get(owner, platform)
        if not locked or "pytorch" not in locked.conda:
            return ToolpinError(
                f"`{owner}` has no toolchain locked for {platform}", hint="run `toolpin lock`"
            )
        if unmet := unmet_wishes(manifest, locked, request):
            return unmet
    return None
