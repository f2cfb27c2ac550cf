"""Reading `pixi.lock`, and judging it by the rules."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import rattler
from rattler.exceptions import ParseCondaLockError

from toolpin import files
from toolpin.errors import ToolpinError
from toolpin.manifest import pypi_names, tool_table
from toolpin.manifest.model import Manifest
from toolpin.toolchain import packages, rules
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.request import Request
from toolpin.toolchain.versions import release, satisfies, shown

NEWEST_FORMAT = 7


@dataclass(frozen=True)
class Locked:
    """One environment on one platform."""

    environment: str
    platform: str
    conda: dict[str, rattler.RepoDataRecord]
    pypi: dict[str, rattler.PypiLockedPackage]

    @property
    def size(self) -> int:
        return sum(record.size or 0 for record in self.conda.values())

    def is_local(self, name: str) -> bool:
        return not re.match(r"[\w+]+://", self.pypi[name].location)

    def pypi_sha256(self, name: str) -> str | None:
        return self.pypi_hash(name, "sha256")

    def pypi_hash(self, name: str, kind: str) -> str | None:
        try:
            return str(getattr(self.pypi[name].hashes, kind).hex())
        except AttributeError:  # For a package without hashes, py-rattler wraps a `None`.
            return None

    @property
    def source_packages(self) -> list[str]:
        """The PyPI packages that installing will build."""
        places = {name: one.location.partition("#")[0] for name, one in self.pypi.items()}
        return sorted(name for name, place in places.items() if not place.endswith(".whl"))


class Lock:
    def __init__(self, text: str, path: Path) -> None:
        self.text = text
        version = re.search(r"^version: *(\d+)", text, re.MULTILINE)
        if version and int(version[1]) > NEWEST_FORMAT:
            raise ToolpinError(
                f"`{path}` has format {version[1]}, from a newer pixi; this toolpin reads up to "
                f"{NEWEST_FORMAT}",
                hint="upgrade toolpin",
            )
        with tempfile.TemporaryDirectory() as folder:
            clean = Path(folder, "pixi.lock")
            clean.write_text(text, "utf-8")
            try:
                self._file = rattler.LockFile.from_path(clean)
            except ParseCondaLockError as error:
                raise ToolpinError(
                    f"`{path}` is damaged: {str(error).splitlines()[0]}",
                    hint="restore it from version control, or delete it to lock afresh",
                ) from error

    @classmethod
    def read(cls, path: Path) -> "Lock | None":
        return cls(files.read_text(path), path) if path.exists() else None

    def all(self) -> list[Locked]:
        return [
            Locked(
                name,
                str(platform.subdir),
                packages.by_name(environment.conda_repodata_records_for_platform(platform) or []),
                {p.name: p for p in environment.pypi_packages_for_platform(platform) or []},
            )
            for name, environment in sorted(self._file.environments(), key=lambda pair: pair[0])
            for platform in sorted(environment.platforms(), key=lambda one: one.name)
        ]

    def get(self, environment: str, platform: str) -> Locked | None:
        wanted = (environment, platform)
        return next((one for one in self.all() if (one.environment, one.platform) == wanted), None)


def toolchain_of(manifest: Manifest, locked: Locked) -> Toolchain:
    owner = tool_table.require_owner(manifest, locked.environment)
    archs = tool_table.archs(manifest, owner, locked.platform)
    return packages.read_toolchain(locked.conda, locked.platform, archs)


def with_toolchains(manifest: Manifest, lock: Lock) -> list[tuple[Locked, Request]]:
    """The parts of the lock that should hold a toolchain, each with what was asked of it."""
    found = []
    for locked in lock.all():
        if owner := tool_table.owner_of(manifest, locked.environment):
            request = tool_table.request(manifest, owner)
            if locked.platform in request.platform:
                found.append((locked, request))
    return found


def broken_rules(manifest: Manifest, locked: Locked, request: Request) -> list[str]:
    """Why the locked toolchain cannot build for its target."""
    toolchain = toolchain_of(manifest, locked)
    needed: dict[str, object] = {
        "torch": toolchain.torch,
        "g++": toolchain.gcc,
        "Python": toolchain.python,
    }
    if toolchain.torch_cuda:
        needed |= {"nvcc": toolchain.nvcc, "GPU architecture": toolchain.archs}
        needed |= {f"`{name}`": name in locked.conda for name in packages.CUDA_HEADERS}
    problems = [f"it has no {name}" for name, present in needed.items() if not present]
    declared = manifest.declared_glibc(manifest.features(locked.environment))
    if declared and request.glibc and release(declared) > release(request.glibc):
        problems.append(
            f"`system-requirements` admits packages for glibc {declared}, and the target has "
            f"{request.glibc}; lower `libc` there"
        )
    if toolchain.torch and not toolchain.torch_cuda and not request.cpu:
        problems.append(f"torch {toolchain.torch} is a CPU build, and `--cpu` was not asked for")
    problems += [
        f"`{name}` from PyPI would be a second {'torch' if name == 'torch' else 'CUDA runtime'}"
        for name in locked.pypi
        if name == "torch" or (toolchain.torch_cuda and pypi_names.is_cuda_runtime(name))
    ]
    errors = rules.errors(toolchain, request.target(locked.platform))
    return problems + [f"{finding.evidence}; {finding.fix}" for finding in errors]


def unmet_wishes(manifest: Manifest, locked: Locked, request: Request) -> ToolpinError | None:
    """The complaint to make if the locked toolchain is not what `[tool.toolpin]` asks for."""
    toolchain = toolchain_of(manifest, locked)
    versions = {
        "torch": [toolchain.torch],
        "cuda": [toolchain.torch_cuda, toolchain.nvcc],
        "python": [toolchain.python],
        "gcc": [toolchain.gcc],
    }
    unmet = [
        f'`{name} = "{shown(spec)}"`'
        for name, locked_versions in versions.items()
        if (spec := getattr(request, name))
        and not any(version and satisfies(version, spec) for version in locked_versions)
    ]
    if request.cpu and toolchain.torch_cuda:
        unmet.append("`cpu = true`")
    elif (request.gpu or request.arch) and request.archs != toolchain.archs:
        unmet.append("`gpu`" if request.gpu else "`arch`")
    owner = tool_table.require_owner(manifest, locked.environment)
    if not all(
        satisfies(toolchain.torch or "0", p.torch) for p in tool_table.frameworks(manifest, owner)
    ):
        unmet.append("`with`")
    # A target too old for the pins: choosing afresh may mend it, unlike most broken rules.
    machine = rules.check_machine(toolchain, request.target(locked.platform))
    if causes := {finding.cause for finding in machine if finding.severity == "error"}:
        unmet.append("`glibc`" if "glibc-mismatch" in causes else "`driver`")
    if not unmet:
        return None
    return ToolpinError(
        f"the pins of `{locked.environment}` do not follow {', '.join(unmet)} in `[tool.toolpin]`",
        hint=f"`{tool_table.init_command(owner)}` chooses them afresh",
    )


def require_sound(manifest: Manifest, lock: Lock, only: str | None = None) -> None:
    """Refuse a lock in which a toolchain, or that of the environment `only`, breaks a rule."""
    for locked, request in with_toolchains(manifest, lock):
        if only in (None, locked.environment) and (
            broken := broken_rules(manifest, locked, request)
        ):
            owner = tool_table.require_owner(manifest, locked.environment)
            head = f"the toolchain of `{locked.environment}` on {locked.platform} breaks a rule"
            raise ToolpinError(
                "\n  ".join([head, *broken]),
                hint="do without the PyPI package that requires it, or take that one from conda"
                if "from PyPI" in broken[0]
                else f"undo the edit to the manifest, or run `{tool_table.init_command(owner)}` to "
                "choose a toolchain afresh",
            )
