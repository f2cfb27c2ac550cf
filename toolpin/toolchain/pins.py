"""From a toolchain to the dependencies that give it, and from locked packages back."""

import hashlib
import re

from toolpin.toolchain import sources
from toolpin.toolchain.arch import Arch, arch_list
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.packages import PackageSet, Pin, reach
from toolpin.toolchain.sources.conda import record_identity
from toolpin.toolchain.sources.model import TorchSource
from toolpin.toolchain.versions import minor

_TOOLKIT_PARTS = ("cuda-cudart", "cuda-cudart-static", "cuda-cccl")
"""In NVIDIA's channel, nvcc does not depend on these. They must still be of its release."""
_SHAPES_A_BINARY = re.compile(
    r"python|pybind11.*|(gcc|gxx|binutils)_impl.*|sysroot.*|cuda-.*|lib.*-dev.*"
)
INSPECTORS = {
    "compute-sanitizer": "cuda-sanitizer-api",
    "cuda-gdb": "cuda-gdb",
    "ncu": "nsight-compute",
    "nsys": "nsight-systems",
}
"""Programs that only look at a binary, each with its package."""
TEGRA = Pin("arm-variant", "*", "tegra")
_COMPLETE = Toolchain("0", "0.0", "0", "0", "0", sysroot="0")


def required(toolchain: Toolchain, platform: str) -> list[Pin]:
    """The packages that give the parts that `toolchain` has so far, in the order of choice."""
    source = sources.SOURCES[toolchain.torch_from]
    found = source.torch_pins(toolchain) if toolchain.torch else []
    if toolchain.nvcc and toolchain.nvcc_from:
        if not toolchain.nvcc_folder:
            found.append(Pin("cuda-nvcc", f"=={toolchain.nvcc}", channel=toolchain.nvcc_from))
            found += (_beside_nvcc(pin, toolchain) for pin in source.cuda_pins(toolchain))
    elif toolchain.nvcc:
        found.append(Pin("cuda-version", f"{minor(toolchain.nvcc)}.*"))
        found.append(Pin("cuda-nvcc", f"=={toolchain.nvcc}"))
        found += source.cuda_pins(toolchain)
    found += [TEGRA] if toolchain.is_for_tegra(platform) else []
    if toolchain.gcc:
        # The first has the activation script; the second, the bare names `g++` and `cc`.
        found += (Pin(name, f"=={toolchain.gcc}") for name in (f"gxx_{platform}", "gxx"))
    if toolchain.python:
        found.append(Pin("python", f"{toolchain.python}.*"))
        found += [*source.build_tools(toolchain)[0], Pin("ninja")]
    if toolchain.sysroot:
        found.append(Pin(f"sysroot_{platform}", f"{minor(toolchain.sysroot)}.*"))
    return found


def extras(toolchain: Toolchain) -> list[Pin]:
    """Packages that are useful in a toolchain, but not needed."""
    source = sources.SOURCES[toolchain.torch_from]
    cuda = source.cuda_extras(toolchain) if toolchain.nvcc and not toolchain.nvcc_folder else []
    if cuda and toolchain.nvcc_from:
        cuda = [_beside_nvcc(pin, toolchain) for pin in (*map(Pin, _TOOLKIT_PARTS), *cuda)]
    return [*cuda, *source.build_tools(toolchain)[1], Pin("ccache")]


def _beside_nvcc(pin: Pin, toolchain: Toolchain) -> Pin:
    """`pin`, from the channel of the toolchain's nvcc. Libraries have versions of their own."""
    version = f"{minor(toolchain.nvcc or '')}.*" if pin.name.startswith("cuda-") else "*"
    return Pin(pin.name, version, channel=toolchain.nvcc_from)


def pinned_names(platform: str) -> set[str]:
    """Every package that the resolver may pin."""
    return {pin.name for pin in (*required(_COMPLETE, platform), *extras(_COMPLETE))} | {
        *_TOOLKIT_PARTS,
        TEGRA.name,
    }


def versioned_names(platform: str) -> set[str]:
    """The pinned packages whose version the resolver chooses."""
    return {p.name for p in required(_COMPLETE, platform) if p.version != "*"} | {
        "setuptools",
        TEGRA.name,
    }


def source_of(packages: PackageSet) -> TorchSource:
    return next((one for one in sources.SOURCES.values() if one.read(packages)), sources.DEFAULT)


def read_toolchain(packages: PackageSet, archs: tuple[Arch, ...] = ()) -> Toolchain:
    """The toolchain in a solved or locked environment."""
    conda, platform, source = packages.conda, packages.platform, source_of(packages)

    def version(*names: str) -> str | None:
        return next((str(conda[name].version) for name in names if name in conda), None)

    torch = source.read(packages)
    return Toolchain(
        torch=torch.version if torch else None,
        torch_cuda=torch.cuda if torch else None,
        nvcc=version("cuda-nvcc", "cuda-nvcc-impl"),
        gcc=version(f"gxx_impl_{platform}", f"gxx_{platform}"),
        python=version("python"),
        archs=archs,
        sysroot=version(f"sysroot_{platform}"),
        torch_archs=torch.archs if torch else (),
        torch_from=source.name,
        is_free_threaded="python" in conda and is_free_threaded(str(conda["python"].build)),
    )


def is_free_threaded(python_build: str) -> bool:
    return re.search(r"cp\d+t$", python_build) is not None


def _without_inspectors(packages: PackageSet) -> set[str]:
    """Nor what only they need. Adding a debugger must not have every extension built again."""
    names = set(packages.conda)
    if not (inspectors := names.intersection(INSPECTORS.values())):
        return names
    edges = {
        name: names.intersection(re.split(r"[^\w.-]", spec)[0] for spec in record.depends)
        for name, record in packages.conda.items()
    }
    return reach(edges, names - reach(edges, inspectors) | names & {"python"})


def build_key(packages: PackageSet, toolchain: Toolchain) -> str:
    """A digest of everything that shapes a binary built in this environment."""
    parts = source_of(packages).identity(packages)
    for name in filter(_SHAPES_A_BINARY.fullmatch, _without_inspectors(packages)):
        parts[name] = record_identity(packages.conda[name])
    if toolchain.attached:
        parts["torch"] = f"torch {toolchain.attached.shown}"
    if toolchain.nvcc_folder:
        parts["nvcc"] = f"nvcc {toolchain.nvcc}"
    lines = [*(parts[name] for name in sorted(parts)), arch_list(toolchain.archs)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
