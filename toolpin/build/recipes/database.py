"""The recipes' `compile_commands.json`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from toolpin.build.launcher.editors import FILE_NAME as FILE_NAME
from toolpin.build.launcher.editors import for_clangd
from toolpin.build.recipes.plan import Plan
from toolpin.workspace import layout

Entry = Mapping[str, Any]


def is_ours(path: Path) -> bool:
    """Whether nothing of the user's would be lost by replacing it."""
    text = path.read_bytes() if path.exists() else b""
    signs = (for_clangd.MARK, f"/{layout.state(Path())}/")
    return text.strip() in (b"", b"[]") or any(one.encode() in text for one in signs)


def commands(plans: Iterable[Plan], build_folder: Path) -> list[Entry]:
    """The build's own commands, with the user's paths in place of the links to them."""
    entries: list[Entry] = []
    for plan in plans:
        real = {f"-I{name}": f"-I{target}" for name, target in plan.links.items()}
        for source, step in zip(plan.recipe.sources, plan.steps, strict=False):
            file = str(source.resolve())
            arguments = [real.get(argument, argument) for argument in step.command]
            arguments[arguments.index("-c", -4) + 1] = file
            entry = {"directory": str(build_folder), "file": file, "output": step.output}
            entries.append({**entry, "arguments": arguments})
    return entries


def for_editors(entries: Iterable[Entry], variables: Mapping[str, str]) -> list[Entry]:
    return [
        {**one, **for_clangd.entry(one["arguments"], one["file"], one["directory"], variables)}
        for one in entries
    ]


def as_text(entries: list[Entry]) -> str:
    return json.dumps(entries, indent=1) + "\n"
