"""A chosen toolchain as the tables of its pixi feature: pins, requirements and variables."""

from collections.abc import Mapping
from typing import Any

from toolpin.manifest import presets, tool_table
from toolpin.manifest.draft import Draft
from toolpin.resolver import pins
from toolpin.resolver.search import Choice
from toolpin.toolchain import paths
from toolpin.toolchain.arch import arch_list
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.packages import Pin
from toolpin.toolchain.request import PORTABLE_GLIBC, Request
from toolpin.toolchain.versions import major


def write(manifest: Draft, owner: str, request: Request, choices: Mapping[str, Choice]) -> None:
    feature = ["feature", tool_table.feature_name(owner)]
    needs = {"libc": request.glibc or PORTABLE_GLIBC}
    floors = [choice.toolchain.cuda_floor for choice in choices.values()]
    if cuda := max(filter(None, floors), default=None):
        needs["cuda"] = cuda
    manifest.update([*feature, "system-requirements"], needs, remove=["cuda"])

    written = manifest.table(manifest.feature(feature[1]), "target")
    for platform in dict.fromkeys([*choices, *written]):
        keys = [*feature, "target", platform]
        present = manifest.table(written, platform, "dependencies")
        narrowed = {
            name
            for name, value in present.items()
            if name not in pins.versioned_names(platform) and value != "*"
        }
        choice = choices.get(platform)
        chosen = {pin.name: _value(pin) for pin in choice.pins} if choice else {}
        manifest.update(
            [*keys, "dependencies"],
            {name: spec for name, spec in chosen.items() if name not in narrowed},
            remove=pins.pinned_names(platform) - narrowed,
        )
        exported = manifest.table(written, platform, "activation", "env")
        variables = _activation(choice.toolchain, platform) if choice else {}
        for preset in tool_table.frameworks(manifest, owner) if "CUDA_HOME" in variables else ():
            variables |= preset.cuda_env
        every = _activation(Toolchain(nvcc="99"), platform)
        of_presets = [name for preset in presets.known().values() for name in preset.cuda_env]
        manifest.update(
            [*keys, "activation", "env"],
            _with_additions(variables, exported, every),
            remove=[
                *every,
                *(() if "CUDA_HOME" in variables else of_presets),
            ],
            comment="Enough to build extensions under plain `pixi run`. You can add to the paths.",
        )


def _with_additions(
    ours: dict[str, str], present: Mapping[str, Any], every: Mapping[str, str]
) -> dict[str, str]:
    """`ours`, keeping the folders and flags that the user has added to those variables.

    `every` has all that toolpin itself writes into them, for any toolchain.
    """
    for name in ours.keys() & present.keys():
        if name.endswith("PATH"):
            written = every[name].split(":")
            own = [one for one in str(present[name]).split(":") if one not in written]
            ours[name] = ":".join([ours[name], *own])
        elif name.endswith("FLAGS"):
            ours[name] = str(present[name])
    return ours


def _value(pin: Pin) -> Any:
    return {"version": pin.version, "build": pin.build} if pin.build else pin.version


def _activation(toolchain: Toolchain, platform: str) -> dict[str, str]:
    """The variables that need nothing from the host, as pixi's `[activation.env]` takes them."""
    tools = f"$CONDA_PREFIX/bin/{paths.triplet(platform)}"
    variables = {"CC": f"{tools}-gcc", "CXX": f"{tools}-g++", "PYTHONNOUSERSITE": "1"}
    if toolchain.nvcc:
        cuda = f"$CONDA_PREFIX/{paths.cuda_target(platform)}"
        # From CUDA 13, Thrust and CUB are in `include/cccl`, where only nvcc looks by itself.
        cccl = f":{cuda}/include/cccl" if major(toolchain.nvcc) >= 13 else ""
        variables |= {
            "CUDAHOSTCXX": f"{tools}-g++",
            "CUDACXX": "$CONDA_PREFIX/bin/nvcc",
            "CUDA_HOME": f"$CONDA_PREFIX${paths.CUDA_TREE_VARIABLE}",
            "CPATH": f"{cuda}/include{cccl}",
            "LIBRARY_PATH": f"{cuda}/lib/stubs",
            # nvcc's package names the host compiler here, and torch names it a second time.
            "NVCC_PREPEND_FLAGS": "",
            tool_table.ARCH_VARIABLE: arch_list(toolchain.archs),
        }
    return variables
