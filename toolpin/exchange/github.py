"""GitHub Actions workflows. No value of the user's is pasted into one of their scripts."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from toolpin import console
from toolpin.build.packages import package
from toolpin.documents.lockfile.check import toolchain_of
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import tool_table
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.exchange import own_source, used_ops, used_recipes
from toolpin.toolchain.model import TorchBuild

_TEMPLATES = Path(__file__).with_name("workflows")
_RUNNERS = {"linux-64": "ubuntu-latest", "linux-aarch64": "ubuntu-24.04-arm"}


def github_workflow(manifest: Manifest, locked: Locked, spec: str | None) -> str:
    name, toolchain = locked.environment, toolchain_of(manifest, locked)
    if toolchain.attached:
        raise ToolpinError(
            f"the torch of `{name}` is not in the lock, so a runner cannot get it",
            hint=f"lock it too, with `{tool_table.init_command(name)} --torch-from pypi`",
        )
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise ToolpinError(
            f"pixi does not accept `{name}` as the name of an environment",
            hint="use lower-case letters, digits and dashes",
        )
    root = manifest.root.resolve()
    start = _start(root, locked.platform, spec)
    own = _own_packages(manifest, locked)
    flag = "" if name == "default" else f" -e {name}"
    ahead = [op.name for op in used_ops.of(manifest, locked, toolchain)]
    recipes = used_recipes.of(root, toolchain, has_extensions=bool(locked.source_packages or ahead))
    comment = used_recipes.comment(root, recipes, f"toolpin build --locked{flag}")
    test = _test_command(manifest, locked)
    if own and not test:
        console.note("the workflow only imports the extensions; a task named `test` would run too")
    values = start | {
        "title": "kernels" if recipes and not own else "extensions",
        "artifact": "wheels" if own else "toolpin-kernels",
        "names": " ".join(own),
        "test": test,
        "suffix": "" if name == "default" else f"-{name}",
        "flag": flag,
        "ops": " ".join(ahead),
        "kernels": " ".join(recipes),
        "choice": "\n      # ".join(comment),
        "platform": locked.platform,
        "minutes": "360" if locked.source_packages or ahead else "60",
    }
    parts = {"cuda": toolchain.nvcc, "packages": own, "recipes": recipes, "ahead": ahead}
    return _filled("workspace", values, parts | {"tests": test, "wheels": own or recipes})


def matrix_workflow(
    root: Path,
    platform: str,
    spec: str | None,
    pythons: Mapping[TorchBuild, Sequence[str]],
    common: Sequence[str],
    whole: Sequence[str],
) -> str:
    """One job for each build of torch in `pythons`, and one that joins their wheels.

    Each gives `toolpin wheel` the arguments `common`. The last also gives it those in `whole`.
    """
    parts = (
        {"torch": torch.version, "cuda": torch.cuda or "cpu", "pythons": " ".join(series)}
        for torch, series in pythons.items()
    )
    values = _start(root.resolve(), platform, spec) | {
        "minutes": "360",
        "parts": "".join(f"\n          - {json.dumps(one)}" for one in parts),
        "common": _text("\n".join(common)),
        "whole": _text("\n".join(whole)),
    }
    return _filled("matrix", values, {"cuda": any(one.cuda for one in pythons)})


def _start(root: Path, platform: str, spec: str | None) -> dict[str, str]:
    """The values for the start of each job, which checks the project out and gets toolpin."""
    if platform not in _RUNNERS:
        raise ToolpinError(
            f"GitHub has no runner for a toolchain on {platform}",
            hint=f"choose {' or '.join(_RUNNERS)} with `--platform`",
        )
    if not (spec := own_source.chosen(spec, repository := _repository(root))):
        console.note(
            "a runner cannot reach the place that this toolpin came from: set the repository "
            "variable `TOOLPIN_SPEC` to a git URL for pip, or pass one with `--toolpin`"
        )
    return {
        "runner": _RUNNERS[platform],
        "folder": _text(root.relative_to(repository).as_posix()),
        "spec": _text(spec) if spec else "${{ vars.TOOLPIN_SPEC }}",
    }


def _repository(root: Path) -> Path:
    return next((one for one in (root, *root.parents) if (one / ".git").exists()), root)


def _own_packages(manifest: Manifest, locked: Locked) -> list[str]:
    """Those in the project's folders. Others' packages are built too, but not uploaded."""
    folders = {one.name: one.folder for one in package.of(manifest, locked) if one.folder}
    for name, folder in folders.items():
        if not folder.is_relative_to(_repository(manifest.root.resolve())):
            console.warn(f"`{name}` is outside the repository, so add a step that checks it out")
    return sorted(folders)


def _test_command(manifest: Manifest, locked: Locked) -> str:
    if "test" in manifest.tasks(locked.environment, locked.platform):
        return "test"
    return "pytest" if "pytest" in {*locked.conda, *locked.pypi} else ""


def _filled(name: str, values: Mapping[str, str], parts: Mapping[str, object]) -> str:
    """The template `name`, with those of its optional `parts` that are true."""
    own, start = (_TEMPLATES.joinpath(f"{n}.yml.in").read_text("utf-8") for n in (name, "start"))
    template = own.replace("<start>\n", start)
    template = re.sub(
        r"(?ms)^<(\w+)>\n(.*?)^</\1>\n", lambda one: one[2] * bool(parts[one[1]]), template
    )
    return re.sub(r"<(\w+)>", lambda found: values[found[1]], template).rstrip() + "\n"


def _text(value: str) -> str:
    """A YAML string that GitHub reads as `value`, with no expression evaluated."""
    if re.search(r"[\ud800-\udfff]", value):
        raise ToolpinError(
            f"a workflow cannot name `{value.encode(errors='replace').decode()}`: it is not UTF-8",
            hint="rename it",
        )
    inert = value.replace("${{", "${{ '$' }}{{")
    return yaml.safe_dump(inert, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
