"""`compile_commands.json`, from which editors learn how each source is compiled."""

import json
from collections.abc import Iterable
from pathlib import Path

from toolpin.build.recipes.plan import Plan
from toolpin.workspace import layout

FILE_NAME = "compile_commands.json"


def is_ours(path: Path) -> bool:
    """Whether nothing of the user's would be lost by replacing it."""
    text = path.read_bytes() if path.exists() else b""
    return text.strip() in (b"", b"[]") or f"/{layout.state(Path())}/".encode() in text


def compile_commands(plans: Iterable[Plan], build_folder: Path) -> str:
    """The build's own commands, with the user's paths in place of the links to them."""
    entries = []
    for plan in plans:
        real = {f"-I{name}": f"-I{target}" for name, target in plan.links.items()}
        for source, step in zip(plan.recipe.sources, plan.steps, strict=False):
            file = str(source.resolve())
            arguments = [real.get(argument, argument) for argument in step.command]
            arguments[arguments.index("-c", -4) + 1] = file
            entry = {"directory": str(build_folder), "file": file, "output": step.output}
            entries.append({**entry, "arguments": arguments})
    return json.dumps(entries, indent=1) + "\n"
