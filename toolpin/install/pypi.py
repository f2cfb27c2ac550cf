"""The PyPI side of an install: which packages are due, and having pixi take only checked files."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin import files
from toolpin.activation.install_record import Installation
from toolpin.activation.variables import host_variables
from toolpin.host import resources
from toolpin.install import pypi_files
from toolpin.lockfile.model import Locked
from toolpin.manifest.model import Manifest
from toolpin.pixi import name_map, pypi_mirror, wheel_cache
from toolpin.toolchain.versions import minor
from toolpin.workspace import layout


class PypiInstall:
    """pixi judges an installed package by its version. toolpin also notes what it was made from."""

    def __init__(self, manifest: Manifest, locked: Locked, planned: Installation) -> None:
        self._manifest, self._locked, self._planned = manifest, locked, planned
        self._files = pypi_files.of(locked, manifest.root)
        self._record = origins_file(Path(planned.prefix))
        hashes = {file.name: file.digest for file in self._files}
        sources = locked.source_packages
        self._origins = {
            name: [hashes.get(name) or package.location, planned.key if name in sources else None]
            for name, package in locked.pypi.items()
        }
        recorded, present = _read(self._record), self._present()
        self._sound = {name for name in present if recorded.get(name) == self._origins[name]}
        self.outdated = sorted(present - self._sound)
        """What pixi would leave alone, although its file or its toolchain is another now."""

    def obtain(self, *, offline: bool) -> None:
        due = [file for file in self._files if file.name not in self._sound]
        pypi_files.obtain(self._manifest, due, offline=offline)

    @contextmanager
    def under_way(self, variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """`variables` for pixi, completed. Only a block that succeeds marks the packages sound."""
        files.write(self._record, json.dumps({name: self._origins[name] for name in self._sound}))
        if self._locked.source_packages:
            variables = {**host_variables(self._planned, os.environ), **variables}
        remote = {file.location: file.path for file in self._files if file.is_remote}
        conda = (record.url for record in self._locked.conda.values())
        with ExitStack() as stack:
            if self._locked.pypi:
                cache = wheel_folder(self._locked, self._planned)
                digests = {file.path.name: file.digest or "" for file in self._files}
                stack.enter_context(wheel_cache.claimed(cache, digests))
                variables = {**variables, **name_map.build_variables(cache)}
            with pypi_mirror.serving(remote, conda, self._manifest.root, variables) as completed:
                yield completed
        files.write(self._record, json.dumps(self._origins))

    def _present(self) -> set[str]:
        python = minor(self._planned.toolchain["python"] or "")
        versions = {}
        for info in Path(self._planned.prefix).glob(f"lib/python{python}/site-packages/*-info"):
            name, _, version = info.stem.partition("-")
            versions[str(canonicalize_name(name))] = version
        sources = self._locked.source_packages
        return {
            name
            for name, package in self._locked.pypi.items()
            if name in versions and (name in sources or versions[name] == package.version)
        }


def origins_file(prefix: Path) -> Path:
    """Without it, the next install takes every PyPI package afresh."""
    return layout.state(prefix) / "pypi-origins.json"


def wheel_folder(locked: Locked, installed: Installation) -> Path:
    """Where pixi unpacks and builds this environment's PyPI packages."""
    if not locked.source_packages:
        return name_map.wheel_cache("checked")
    return name_map.wheel_cache("checked", installed.key, resources.cpu_type(), installed.prefix)


def _read(record: Path) -> dict[str, object]:
    try:
        return dict(json.loads(record.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
