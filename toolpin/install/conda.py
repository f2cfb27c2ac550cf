"""Installing a locked environment with pixi, and fitting it out for builds."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rattler import RepoDataRecord

from toolpin import console, files, folders
from toolpin.activation import install_record
from toolpin.activation.install_record import Installation
from toolpin.activation.variables import KEY_VARIABLE
from toolpin.host import detect, disk_space
from toolpin.install import executables, kernels_package, removal
from toolpin.install.prefix import drop_if_moved, forget_half_removed, planned_prefix
from toolpin.install.pypi import PypiInstall
from toolpin.lockfile.model import Locked, toolchain_of
from toolpin.manifest import tool_table
from toolpin.manifest.model import Manifest
from toolpin.pixi import cache_entries
from toolpin.pixi.package_cache import download_size, is_cached, stem
from toolpin.pixi.run import Pixi, without_network
from toolpin.toolchain import packages, rules
from toolpin.toolchain.model import Target, Toolchain
from toolpin.toolchain.request import Request
from toolpin.workspace import discovery, layout
from toolpin.workspace.lock_mode import forbidden_offline

_PARTS = ("torch", "torch_cuda", "nvcc", "gcc", "python", "sysroot")


def install(
    manifest: Manifest, locked: Locked, pixi: Pixi, *, offline: bool, lock_checked: bool
) -> Installation:
    """Make the prefix match `locked`. The caller holds the workspace's lock."""
    name, toolchain = locked.environment, toolchain_of(manifest, locked)
    contents = install_record.sources(manifest.path)
    prefix = planned_prefix(manifest, name)
    drop_if_moved(prefix)
    removal.finish(manifest.root, name, prefix)
    if not layout.stamp(manifest.root, name).exists():  # The last install did not finish.
        forget_half_removed(prefix)
    missing = [r for r in locked.conda.values() if not _is_linked(r, prefix)]
    if offline and (absent := [stem(r) for r in missing if not is_cached(r)]):
        raise forbidden_offline(absent)
    _require_space(name, missing, prefix)
    warn_if_unfit(toolchain)
    planned = _plan(manifest, locked, prefix, pixi)
    if locked.source_packages:
        pixi.require_inert_path(planned.name)
    cache_entries.require_locked(manifest, locked.conda.values(), prefix, offline=offline)
    from_pypi = PypiInstall(manifest, locked, planned)
    from_pypi.obtain(offline=offline)

    layout.stamp(manifest.root, name).unlink(missing_ok=True)
    # Before pixi starts, since it builds source packages as part of installing.
    layout.state(prefix).mkdir(parents=True, exist_ok=True)
    if toolchain.nvcc:
        _link_cuda_tree(prefix, locked.platform)
    with ExitStack() as stack:
        network = stack.enter_context(without_network()) if offline else {}
        variables = stack.enter_context(from_pypi.under_way(driver_override(toolchain) | network))
        _run_pixi(pixi, locked, prefix, missing, from_pypi.outdated, variables)
    executables.note(prefix, [stem(record) for record in missing])
    _retire_old_toolchain(manifest, name, planned)

    fingerprint = install_record.fingerprint(manifest.path, contents, prefix)
    done = replace(planned, fingerprint=fingerprint, lock_checked=lock_checked)
    done.save(manifest.path, name)
    return done


def _require_space(name: str, missing: list[RepoDataRecord], prefix: Path) -> None:
    cache = folders.pixi_cache()
    # On one disk the prefix is hard links into the cache; on another, a copy.
    copied = 0 if disk_space.on_one_disk(cache, prefix) else sum(r.size or 0 for r in missing)
    disk_space.require(
        f"installing `{name}`",
        (cache, download_size(missing) * disk_space.UNPACKED),
        (prefix, copied * disk_space.UNPACKED),
    )


def _run_pixi(
    pixi: Pixi,
    locked: Locked,
    prefix: Path,
    missing: list[RepoDataRecord],
    outdated: list[str],
    variables: dict[str, str],
) -> None:
    name = locked.environment
    download = download_size(missing)
    title = f"Installing `{name}`" + (f", {console.size(download)} to download" if download else "")
    with console.progress(title if missing or locked.pypi else f"Checking `{name}`") as report:
        pixi.run(
            ["install", "--frozen", "--environment", name],
            f"install `{name}`",
            variables,
            tick=lambda: report(*_progress(missing, prefix)),
        )
    if names := ", ".join(outdated):
        with console.progress(f"Renewing {names}"):
            again = ["reinstall", "--frozen", "--environment", name, *outdated]
            pixi.run(again, f"renew {names}", variables)


def _plan(manifest: Manifest, locked: Locked, prefix: Path, pixi: Pixi) -> Installation:
    toolchain = toolchain_of(manifest, locked)
    scripts, exports = _activation(manifest, locked)
    return Installation(
        fingerprint="",
        lock_checked=False,
        name=manifest.name,
        platform=locked.platform,
        prefix=str(prefix),
        pixi=str(pixi.program),
        key=packages.toolchain_key(locked.conda, toolchain.archs),
        toolchain={part: getattr(toolchain, part) for part in _PARTS},
        archs=[str(arch) for arch in toolchain.archs],
        scripts=scripts,
        exports=exports,
        tasks=manifest.tasks(locked.environment, locked.platform),
    )


def _retire_old_toolchain(manifest: Manifest, environment: str, installed: Installation) -> None:
    for package in Path(installed.prefix).glob(f"lib/python*/site-packages/{kernels_package.NAME}"):
        if kernels_package.remove_if_stale(package, installed.key):
            console.note("the toolchain changed, so its kernels are gone until `toolpin build`")
    is_behind = os.environ.get(KEY_VARIABLE, installed.key) != installed.key
    if is_behind and discovery.is_active(manifest.path, environment):
        console.warn(
            "this shell still has the old toolchain's variables; leave it and enter again, or run "
            '`eval "$(toolpin shell-hook)"`'
        )


def driver_override(toolchain: Toolchain) -> dict[str, str]:
    """pixi refuses a CUDA lock on a machine without a driver, though building needs none."""
    floor = packages.cuda_floor(toolchain)
    return {"CONDA_OVERRIDE_CUDA": floor} if floor else {}


def warn_if_unfit(toolchain: Toolchain) -> None:
    """Say so if this machine has a driver or a GPU that cannot run what the toolchain builds."""
    gpus = detect.gpus() if toolchain.torch_cuda else detect.Gpus()
    machine = Target(glibc=detect.glibc(), driver=gpus.driver, archs=gpus.archs)
    findings = [f for f in rules.check_machine(toolchain, machine) if f.severity == "error"]
    for finding in findings:
        console.warn(f"this machine cannot run the locked toolchain's code: {finding.evidence}")
    if findings and gpus.driver:
        target = Request(arch=gpus.archs, driver=gpus.driver)
        console.hint(f"`toolpin init {target.flags()}` locks a toolchain for it")


def _is_linked(record: RepoDataRecord, prefix: Path) -> bool:
    return (prefix / "conda-meta" / f"{stem(record)}.json").exists()


def _progress(records: list[RepoDataRecord], prefix: Path) -> tuple[int, int]:
    """Work done and work in all, weighing each package by its size; downloading is most of it."""
    done = sum((r.size or 0) * (4 * is_cached(r) + _is_linked(r, prefix)) for r in records)
    return done, 5 * sum(record.size or 0 for record in records) or 1


def _link_cuda_tree(prefix: Path, platform: str) -> None:
    """conda spreads the toolkit over the prefix; builders expect NVIDIA's own layout."""
    tree, target = prefix / layout.CUDA_TREE, packages.cuda_target(platform)
    tree.mkdir(exist_ok=True)
    elsewhere = {"include": f"{target}/include", "lib64": f"{target}/lib"}
    for name in layout.CUDA_LINKS:
        files.link(tree / name, prefix / elsewhere.get(name, name))


def _activation(manifest: Manifest, locked: Locked) -> tuple[list[str], list[list[str]]]:
    """The manifest's scripts and variables, merged as pixi merges them."""
    own = tool_table.feature_name(tool_table.require_owner(manifest, locked.environment))
    scripts: list[str] = []
    exports: dict[str, str] = {}
    for feature in reversed(manifest.features(locked.environment)):
        sections = list(manifest.sections(feature, locked.platform, "activation"))
        listed = [manifest.strings(section, "scripts") for section in sections]
        scripts += next(filter(None, reversed(listed)), [])
        values = {k: str(v) for one in sections for k, v in manifest.table(one, "env").items()}
        lost = [name for name in values if exports.get(name, values[name]) != values[name]]
        if feature == own and lost:
            console.warn(
                f"`[feature.{own}]` sets {', '.join(lost)}, which replaces your own value; make "
                "your change in that feature's `activation.env`"
            )
        exports |= values
    return scripts, [[name, value] for name, value in exports.items()]
