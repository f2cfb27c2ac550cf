"""`CUDA_HOME`: links that give a toolkit's parts NVIDIA's own layout, which builders expect."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from toolpin import files
from toolpin.system import cuda_toolkit
from toolpin.system.interpreter import Observed
from toolpin.toolchain import paths
from toolpin.toolchain.model import CONDA_TORCH, Toolchain
from toolpin.toolchain.paths import ToolchainPaths
from toolpin.workspace import layout

Links = dict[str, "Path | Links"]
"""A folder: for each name, what it links to, or the folder inside."""

_VERSIONED = re.compile(r"(lib[\w-]+?)(-[0-9a-f]{8})?\.so\.[\d.]+")
_IS_CUDAS = re.compile(r"lib(cu|nv|npp|nccl).*|stubs|cmake|pkgconfig").fullmatch


def link(prefix: Path, platform: str, toolchain: Toolchain, attached: Observed | None) -> None:
    """Make the tree. Call this when nvcc and torch are installed."""
    replace(prefix / paths.CUDA_TREE, _planned(prefix, platform, toolchain, attached))


def wrong_links(
    prefix: Path, platform: str, toolchain: Toolchain, attached: Observed | None
) -> list[Path]:
    """The links of the tree that are missing, or that lead elsewhere."""

    def wrong(place: Path, content: Path | Links) -> Iterator[Path]:
        if not isinstance(content, Path):
            yield from (
                one for name, inner in content.items() for one in wrong(place / name, inner)
            )
        elif not place.is_symlink() or place.readlink() != content:
            yield place

    tree = prefix / paths.CUDA_TREE
    found = [*wrong(tree, _planned(prefix, platform, toolchain, attached))]
    if not attached:  # The launcher's own tree leads to this one, but for nvcc.
        links: Links = {name: tree / name for name in paths.CUDA_LINKS if name != "bin"}
        found += wrong(layout.launcher(prefix) / "cuda", links)
    return found


def _planned(prefix: Path, platform: str, toolchain: Toolchain, attached: Observed | None) -> Links:
    home = prefix
    headers, libraries = (
        prefix / paths.cuda_target(platform, toolchain) / n for n in ("include", "lib")
    )
    if toolchain.nvcc_folder:
        home = Path(cuda_toolkit.folder_here(toolchain.nvcc_folder))
    if toolchain.nvcc_folder or (toolchain.nvcc_from and not headers.is_dir()):
        headers, libraries = (
            home / "include",
            home / ("lib64" if (home / "lib64").is_dir() else "lib"),
        )
    tree: Links = {name: home / name for name in ("bin", "nvvm", "targets")}
    site = ToolchainPaths.in_prefix(prefix, toolchain).site_packages
    wheels = attached.nvidia_folders if attached else sorted(site.glob("nvidia/*"))
    if toolchain.torch_from == CONDA_TORCH:
        return tree | {"include": headers, "lib64": libraries}
    # The headers that come with nvcc fit nvcc. The libraries must be those that torch loads.
    tree["include"] = joined([headers, *(one / "include" for one in wheels)])
    own = {name: path for name, path in joined([libraries]).items() if _IS_CUDAS(name)}
    own |= _with_bare_names(joined([one / "lib" for one in wheels]))
    loaded = map(Path, attached.loaded if attached else ())
    own |= _with_bare_names({one.name: one for one in loaded if _IS_CUDAS(one.name)})
    return tree | {"lib64": own}


def joined(folders: Sequence[Path]) -> Links:
    """The entries of all `folders`. Of files with one name, the first counts."""
    by_name: dict[str, list[Path]] = {}
    for entry in (entry for one in folders if one.is_dir() for entry in one.iterdir()):
        if not entry.name.startswith("__"):
            by_name.setdefault(entry.name, []).append(entry)
    return {
        name: joined(entries) if len(entries) > 1 and entries[0].is_dir() else entries[0]
        for name, entries in by_name.items()
    }


def _with_bare_names(libraries: Links) -> Links:
    """Wheels lack the names without a version, by which `-lcublas` finds a library."""
    matches = ((_VERSIONED.fullmatch(name), path) for name, path in libraries.items())
    return {f"{found[1]}.so": path for found, path in matches if found} | libraries


def replace(place: Path, content: Path | Links) -> None:
    """Make `place` a link, or a folder of links. A running build sees no link go missing."""
    if place.is_symlink() != isinstance(content, Path) and os.path.lexists(place):
        _remove(place)
    if isinstance(content, Path):
        files.link(place, content)
        return
    place.mkdir(exist_ok=True)
    for name in set(os.listdir(place)) - content.keys():
        _remove(place / name)
    for name, inner in content.items():
        replace(place / name, inner)


def _remove(place: Path) -> None:
    shutil.rmtree(place) if place.is_dir() and not place.is_symlink() else place.unlink()
