"""Which first-use ops an image or a workflow builds ahead."""

from toolpin.build.first_use import ops
from toolpin.build.first_use.ops import Op
from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest.model import Manifest
from toolpin.toolchain.model import Toolchain


def of(manifest: Manifest, locked: Locked, toolchain: Toolchain) -> list[Op]:
    """Those that `toolpin build` would not skip."""
    known = ops.checked(manifest, locked, KnownRecipes(manifest.root).folders)
    possible = (op for op in known if toolchain.nvcc or not op.needs_cuda)
    return [op for op in possible if "ccache" in locked.conda or not op.version]


def is_projects(op: Op) -> bool:
    """Whether the project has written it, so that it may run the project's code."""
    return not op.version or not op.entry.own_keys.isdisjoint(("first-use", "cuda-first-use"))
