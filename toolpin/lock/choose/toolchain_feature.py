"""A chosen toolchain as the tables of its pixi feature: pins, requirements and variables."""

import re
from collections.abc import Mapping
from typing import Any

from toolpin.documents.manifest import known_packages, tool_table
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import PYPI
from toolpin.documents.manifest.platforms import Platform
from toolpin.lock.choose.search import Choice
from toolpin.system import cuda_toolkit
from toolpin.toolchain import paths, pins
from toolpin.toolchain.arch import arch_list
from toolpin.toolchain.model import WHEEL_TORCH, Toolchain
from toolpin.toolchain.packages import Pin
from toolpin.toolchain.request import PORTABLE_GLIBC, Request
from toolpin.toolchain.sources.pypi import PINNED
from toolpin.toolchain.versions import major, release

_WHEEL_HEADERS = ("cublas", "cusparse", "cusolver", "curand")
"""The folders of NVIDIA's wheels, before CUDA 13, with the headers that torch's own include."""
_IS_OURS = re.compile(
    r"\$CONDA_PREFIX/(targets/\w+-linux/(include(/cccl)?|lib/stubs)|lib/stubs|include)"
    r"|\$CONDA_PREFIX/lib/python[\d.]+t?/site-packages/nvidia/\w+/include"
    rf"|\$\{{{cuda_toolkit.VARIABLE}:-.*"
).fullmatch
"""Whether toolpin writes this entry of a search path, for some toolchain."""


def write(manifest: Draft, owner: str, request: Request, choices: Mapping[str, Choice]) -> None:
    feature = ["feature", tool_table.feature_name(owner)]
    needs = {"libc": request.glibc or PORTABLE_GLIBC}
    floors = [choice.toolchain.cuda_floor for choice in choices.values()]
    if cuda := max(filter(None, floors), default=None):
        needs["cuda"] = cuda
    if manifest.has_platform_tables:
        _choose_platforms(manifest, owner, [*choices], needs["libc"], cuda)
    else:
        manifest.update([*feature, "system-requirements"], needs, remove=["cuda"])

    written = manifest.table(manifest.feature(feature[1]), "target")
    for platform in dict.fromkeys([*choices, *written]):
        keys = [*feature, "target", platform]
        present = manifest.table(written, platform, "dependencies")
        narrowed = {
            name
            for name, value in present.items()
            if name not in pins.versioned_names(platform)
            and value != "*"
            and "channel" not in value
        }
        choice = choices.get(platform)
        chosen = {pin.name: _value(pin) for pin in choice.pins} if choice else {}
        manifest.update(
            [*keys, "dependencies"],
            {name: spec for name, spec in chosen.items() if name not in narrowed},
            remove=pins.pinned_names(platform) - narrowed,
        )
        was_wheel = "torch" in manifest.table(written, platform, PYPI)
        wheels = choice.pypi_pins if choice else {}
        manifest.update([*keys, PYPI], wheels, remove=PINNED if was_wheel else ())
        exported = manifest.table(written, platform, "activation", "env")
        variables = _activation(choice.toolchain, platform) if choice else {}
        for one in tool_table.frameworks(manifest, owner) if "CUDA_HOME" in variables else ():
            variables |= one.run_env
        every = _activation(Toolchain(nvcc="99"), platform)
        of_frameworks = [name for one in known_packages.frameworks() for name in one.run_env]
        manifest.update(
            [*keys, "activation", "env"],
            _with_additions(variables, exported),
            remove=[
                *every,
                *(() if "CUDA_HOME" in variables else of_frameworks),
            ],
            comment=None
            if request.attach
            else "Enough to build extensions under plain `pixi run`. You can add to the paths.",
        )


def _choose_platforms(
    manifest: Draft, owner: str, subdirs: list[str], glibc: str, cuda: str | None
) -> None:
    """Give the feature one of the workspace's platforms for each subdir, adding it if none fits."""
    feature, listed = tool_table.feature_name(owner), [manifest.workspace_key, "platforms"]
    allowed = manifest.platforms_of(manifest.features(owner))
    names = [one.name for one in allowed if one.subdir not in subdirs]
    for subdir in subdirs:
        own = f"{feature}-{subdir}"
        fitting = (
            one.name
            for one in allowed
            if one.subdir == subdir
            and release(one.virtual.get("__glibc", PORTABLE_GLIBC)) == release(glibc)
            and release(one.virtual.get("__cuda", "")) >= release(cuda or "")
            and ("__cuda" in one.virtual) == bool(cuda)
        )
        names.append(name := next(fitting, own))
        if name == own:
            entry = {"name": own, "platform": subdir, "glibc": glibc}
            entry |= {"cuda": cuda} if cuda else {}
            entries = manifest.workspace["platforms"]
            manifest.drop(listed, [e for e in entries if Platform.of(e).name == own and e != entry])
            manifest.extend(listed, [entry])
    manifest.update(["feature", feature], {"platforms": names}, remove=["system-requirements"])


def _with_additions(ours: dict[str, str], present: Mapping[str, Any]) -> dict[str, str]:
    """`ours`, keeping the folders and flags that the user has added to those variables."""
    for name in ours.keys() & present.keys():
        if name.endswith("PATH"):
            own = [one for one in re.split(r":(?!-)", str(present[name])) if not _IS_OURS(one)]
            ours[name] = ":".join([ours[name], *own])
        elif name.endswith("FLAGS"):
            ours[name] = str(present[name])
    return ours


def _value(pin: Pin) -> Any:
    details = {key: value for key in ("build", "channel") if (value := getattr(pin, key))}
    return {"version": pin.version, **details} if details else pin.version


def _activation(toolchain: Toolchain, platform: str) -> dict[str, str]:
    """The variables that need nothing from the host, as pixi's `[activation.env]` takes them."""
    if toolchain.attached:  # Plain pixi knows nothing of that environment.
        return {tool_table.ARCH_VARIABLE: arch_list(toolchain.archs)} if toolchain.nvcc else {}
    tools = f"$CONDA_PREFIX/bin/{paths.triplet(platform)}"
    variables = {"CC": f"{tools}-gcc", "CXX": f"{tools}-g++", "PYTHONNOUSERSITE": "1"}
    variables |= paths.SAFE_CCACHE
    if not toolchain.nvcc:
        return variables
    home, cuda = "$CONDA_PREFIX", f"$CONDA_PREFIX/{paths.cuda_target(platform, toolchain)}"
    stubs = f"{cuda}/lib/stubs"
    if toolchain.nvcc_folder:
        home = cuda = f"${{{cuda_toolkit.VARIABLE}:-{toolchain.nvcc_folder}}}"
        stubs = f"{home}/lib64/stubs"
    elif toolchain.nvcc_from and major(toolchain.nvcc) < 12:  # Those have no `targets` yet.
        cuda, stubs = home, f"{home}/lib/stubs"
    # From CUDA 13, Thrust and CUB are in `include/cccl`, where only nvcc looks by itself.
    is_new = major(toolchain.nvcc) >= 13
    headers = [f"{cuda}/include", *([f"{cuda}/include/cccl"] if is_new else [])]
    if toolchain.torch_from == WHEEL_TORCH:
        wheels = f"$CONDA_PREFIX/lib/python{toolchain.python_series}/site-packages/nvidia"
        folders = [f"cu{major(toolchain.nvcc)}"] if is_new else _WHEEL_HEADERS
        headers += (f"{wheels}/{name}/include" for name in folders)
    return variables | {
        "CUDAHOSTCXX": f"{tools}-g++",
        "CUDACXX": f"{home}/bin/nvcc",
        "CUDA_HOME": f"${{{paths.CUDA_HOME_VARIABLE}:-{home}}}"
        if toolchain.nvcc_folder
        else f"{home}${paths.CUDA_TREE_VARIABLE}",
        "CPATH": ":".join(headers),
        "LIBRARY_PATH": stubs,
        # nvcc's package names the host compiler here, and torch names it a second time.
        "NVCC_PREPEND_FLAGS": "",
        tool_table.ARCH_VARIABLE: arch_list(toolchain.archs),
    }
