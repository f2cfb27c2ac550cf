"""What is built travels as the store's entries, so that the other machine compiles nothing."""

from collections.abc import Sequence
from pathlib import Path

from toolpin import console
from toolpin.build.first_use import ahead, ops
from toolpin.build.first_use.results import Results
from toolpin.build.inputs import names
from toolpin.build.packages import installed
from toolpin.build.recipes import libraries
from toolpin.build.recipes.build import build, built_here
from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.build.recipes.recipe import quoted
from toolpin.build.source_install import SourceInstall
from toolpin.commands.ensure import ensure
from toolpin.documents.lockfile.model import Locked
from toolpin.errors import ToolpinError
from toolpin.workspace import layout
from toolpin.workspace.environment import Environment
from toolpin.workspace.lock_mode import LockMode
from toolpin.workspace.model import Workspace


def of_recipes(
    workspace: Workspace, packed: Sequence[Locked], mode: LockMode
) -> tuple[dict[str, list[str]], dict[str, Path]]:
    """The recipes that are built in each environment, and their entries' files."""
    built: dict[str, list[str]] = {locked.environment: [] for locked in packed}
    found = dict[str, Path]()
    for name in (one for one in built if layout.install_records(workspace.root, one)):
        environment = ensure(workspace, name, mode)
        if recipes := built_here(environment):
            # Their sources travel as they are now, so the libraries must be those sources'.
            built[name] = build(environment, recipes).recipes
        root = libraries.own_store(environment.state)
        for recipe in built[name]:
            for entry in libraries.entries(environment.state, recipe):
                found |= {str(entry / path.name): path for path in (root / entry).iterdir()}
    return built, found


def of_first_use(
    workspace: Workspace, packed: Sequence[Locked], mode: LockMode
) -> tuple[dict[str, Path], dict[Path, str]]:
    """The files of what is built ahead, and the workspace's files that each build has read."""
    found, read = dict[str, Path](), dict[Path, str]()
    for locked in packed:
        name = locked.environment
        if not (
            ops.of(workspace.manifest, locked) and layout.install_records(workspace.root, name)
        ):
            continue
        kept = Results.of(environment := ensure(workspace, name, mode))
        if built := kept.built():  # Their sources travel as they are now.
            ahead.build(environment, built)
        found |= kept.stored()
        read |= {path: op.name for op in kept.ops for path in kept.sources(op)}
    return found, read


def install_recipes(environment: Environment, recipes: Sequence[str]) -> None:
    known = KnownRecipes(environment.workspace.root).folders
    if unknown := [name for name in recipes if name not in known]:
        console.warn(f"{quoted(unknown)} cannot be restored: there is no such recipe here")
    if wanted := [name for name in recipes if name in known]:
        build(environment, wanted)


def of_packages(
    workspace: Workspace, packed: Sequence[Locked], mode: LockMode
) -> tuple[dict[str, Path], dict[Path, str], list[Path]]:
    """The entries' files by their path in the kernel cache, the files that each build has read, and
    those outside its package that it may have read.

    What is not built yet is built now.
    """
    likely = list[Path]()
    found, read, root = dict[str, Path](), dict[Path, str](), workspace.caches.kernels
    for locked in (one for one in packed if one.source_packages):
        active = ensure(workspace, locked.environment, mode, force=True)
        install = SourceInstall.of(active, offline=mode.offline)
        for one in install.packages:
            if one.folder:
                read |= dict.fromkeys(install.sources_read(one, names.FILE), one.name)
                unseen = install.sources_read(one, names.UNSEEN)
                likely += [path for path in unseen if not path.is_relative_to(one.folder)]
            with workspace.installing():
                if one.is_editable:
                    _require_no_switch(active, one.name)
                    found |= {str(path.relative_to(root)): path for path in install.objects(one)}
                    continue
                wheel = install.restock(one)
            if not wheel:
                raise ToolpinError(
                    f"the wheel of `{one.name}` cannot be kept in `{root}`",
                    hint="check that folder's permissions and free space",
                )
            found |= {str(path.relative_to(root)): path for path in wheel.parent.iterdir()}
    return found, read, likely


def _require_no_switch(environment: Environment, name: str) -> None:
    """An editable package is built again where it is unpacked, and that shell is another."""
    built = installed.load(environment.prefix, name)
    if shells := sorted({*(built.outer if built else ())} - environment.shared_variables.keys()):
        raise ToolpinError(
            f"the editable `{name}` was built with {', '.join(shells)} from a shell, which a pack "
            "cannot carry",
            hint=f"put that into `env` in `[tool.toolpin.extensions.{name}]`",
        )
