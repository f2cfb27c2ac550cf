"""The values that Tab offers. A missing or broken workspace offers none, and says nothing."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from toolpin.cli import _workspace
from toolpin.errors import ToolpinError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(choices: Callable[[], Iterable[str]]) -> Completer:
    @functools.wraps(choices)
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            return sorted({one for one in choices() if one.startswith(typed)})
        except (ToolpinError, OSError):
            return []

    return complete


@_completer
def environments() -> Iterable[str]:
    return _workspace.require().manifest.environments


def _recipes() -> Iterable[str]:
    from toolpin.build.recipes.known_recipes import KnownRecipes

    workspace = _workspace.nearest()
    return KnownRecipes(workspace.root if workspace else _workspace.here()).folders


recipes = _completer(_recipes)


@_completer
def buildable() -> Iterable[str]:
    from toolpin.build.first_use import ops

    yield from _recipes()
    if workspace := _workspace.nearest():
        yield from ops.words(ops.of(workspace.manifest, None))
        for locked in workspace.lock.all() if workspace.lock else ():
            yield from locked.source_packages
            yield from ops.words(ops.of(workspace.manifest, locked))


@_completer
def gpus() -> Iterable[str]:
    from toolpin.toolchain import facts

    return (name.lower().replace(" ", "-") for name in facts.gpus())


@_completer
def frameworks() -> Iterable[str]:
    from toolpin.documents.manifest import known_packages

    return [one.label for one in known_packages.frameworks()]


@_completer
def _tasks() -> Iterable[str]:
    from toolpin.system import detect

    manifest, platform = _workspace.require().manifest, detect.conda_platform()
    return (task for name in manifest.environments for task in manifest.tasks(name, platform))


def command_words(
    context: click.Context, parameter: click.Parameter, typed: str
) -> "list[CompletionItem]":
    """A task to begin with; otherwise files."""
    from click.shell_completion import CompletionItem

    tasks = [] if context.params.get("words") else _tasks(context, parameter, typed)
    return [*map(CompletionItem, tasks)] or [CompletionItem(typed, type="file")]
