"""Checking the toolchains in a lock against the rules, and against what was asked for."""

from dataclasses import replace

from toolpin.documents.lockfile.model import Lock, Locked
from toolpin.documents.manifest import local_gpus, tool_table
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.toolchain import pins, rules
from toolpin.toolchain.model import ATTACHED_TORCH, CONDA_TORCH, WHEEL_TORCH, Toolchain
from toolpin.toolchain.request import Request
from toolpin.toolchain.sources import SOURCES
from toolpin.toolchain.sources.conda import SECOND_COPY
from toolpin.toolchain.versions import satisfies, shown

_WITHOUT_SECOND_COPY = {
    CONDA_TORCH: "remove the PyPI package that depends on torch or CUDA, or install that package "
    "from conda",
    WHEEL_TORCH: "take the package that depends on torch from PyPI, with `toolpin add --pypi`",
    ATTACHED_TORCH: "remove that package here, and install it in the attached environment",
}


def toolchain_of(manifest: Manifest, locked: Locked) -> Toolchain:
    owner = tool_table.require_owner(manifest, locked.environment)
    archs = tool_table.archs(manifest, owner, locked.platform)
    toolchain = pins.read_toolchain(locked, archs)
    if attached := tool_table.attached(manifest, owner):
        toolchain = attached.inside(toolchain)
    if origin := tool_table.request(manifest, owner).nvcc_from:
        nvcc = tool_table.recorded_nvcc(manifest, owner) if origin[0] == "/" else toolchain.nvcc
        return replace(toolchain, nvcc=nvcc, nvcc_from=origin)
    return toolchain


def local_toolchain(manifest: Manifest, locked: Locked) -> Toolchain:
    """The toolchain as this machine builds with it: for the GPUs of `TOOLPIN_GPU`, if it is set."""
    toolchain = toolchain_of(manifest, locked)
    if not toolchain.nvcc or not (archs := local_gpus.archs(manifest.root)):
        return toolchain
    toolchain, owner = (
        replace(toolchain, archs=archs),
        tool_table.require_owner(manifest, locked.environment),
    )
    request = tool_table.request(manifest, owner).without("driver")
    if broken := broken_rules(manifest, locked, request, toolchain):
        flags = Request(arch=archs).flags()
        raise ToolpinError(
            "\n  ".join(
                [
                    f"the locked toolchain cannot build for `{local_gpus.VARIABLE}`",
                    *map(str, broken),
                ]
            ),
            hint=f"unset it, or lock one that can with `toolpin init -e local {flags}`",
        )
    return toolchain


def with_toolchains(manifest: Manifest, lock: Lock) -> list[tuple[Locked, Request]]:
    """The parts of the lock that should contain a toolchain, each with what was asked of it."""
    found = []
    for locked in lock.all():
        if owner := tool_table.owner_of(manifest, locked.environment):
            request = tool_table.request(manifest, owner)
            if locked.platform in request.platform:
                found.append((locked, request))
    return found


def broken_rules(
    manifest: Manifest, locked: Locked, request: Request, given: Toolchain | None = None
) -> list[rules.Finding]:
    """Why the locked toolchain cannot build for its target, or as it is `given`."""
    toolchain = given or toolchain_of(manifest, locked)
    declared = manifest.declared_glibc(manifest.features(locked.environment))
    variant = locked.conda.get(pins.TEGRA.name)
    is_for_servers = not variant or str(variant.build) != pins.TEGRA.build
    lacks_tegra = toolchain.is_for_tegra(locked.platform) and is_for_servers
    return [
        *([rules.missing("build for Jetson Orin")] if lacks_tegra else []),
        *rules.check_complete(toolchain, is_cpu=request.cpu),
        *(SOURCES[ATTACHED_TORCH] if request.attach else pins.source_of(locked)).check(locked),
        *rules.check_declared_glibc(declared, request.glibc),
        *rules.errors(toolchain, request.target(locked.platform)),
    ]


def request_mismatch(manifest: Manifest, locked: Locked, request: Request) -> ToolpinError | None:
    """The error to report if the locked toolchain is not what `[tool.toolpin]` asks for."""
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
    if request.source != toolchain.torch_from:
        unmet.append("`torch-from`")
    if request.nvcc_from and bool(toolchain.nvcc_folder) == ("cuda-nvcc" in locked.conda):
        unmet.append("`nvcc-from`")
    if request.cpu and toolchain.torch_cuda:
        unmet.append("`cpu = true`")
    elif (request.gpu or request.arch) and request.archs != toolchain.archs:
        unmet.append("`gpu`" if request.gpu else "`arch`")
    owner = tool_table.require_owner(manifest, locked.environment)
    if not all(
        satisfies(toolchain.torch or "0", p.torch) for p in tool_table.frameworks(manifest, owner)
    ):
        unmet.append("`with`")
    # A target too old for the pins: choosing again may fix that, unlike most broken rules.
    machine = rules.check_machine(toolchain, request.target(locked.platform))
    if causes := {finding.cause for finding in machine if finding.severity == "error"}:
        unmet.append("`glibc`" if "glibc-mismatch" in causes else "`driver`")
    if not unmet:
        return None
    return ToolpinError(
        f"the locked toolchain of `{locked.environment}` does not match {', '.join(unmet)} in "
        "`[tool.toolpin]`",
        hint=f"run `{tool_table.init_command(owner)}` to choose it again",
    )


def require_valid(manifest: Manifest, lock: Lock, only: str | None = None) -> None:
    """Refuse a lock in which a toolchain, or that of the environment `only`, breaks a rule."""
    for locked, request in with_toolchains(manifest, lock):
        if only in (None, locked.environment) and (
            broken := broken_rules(manifest, locked, request)
        ):
            owner = tool_table.require_owner(manifest, locked.environment)
            head = f"the toolchain of `{locked.environment}` on {locked.platform} breaks a rule"
            raise ToolpinError(
                "\n  ".join([head, *map(str, broken)]),
                hint=_WITHOUT_SECOND_COPY[request.source]
                if broken[0].cause == SECOND_COPY
                else f"undo the edit to the manifest, or run `{tool_table.init_command(owner)}` to "
                "choose a toolchain again",
            )
