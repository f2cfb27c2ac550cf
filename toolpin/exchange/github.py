"""The GitHub Actions workflow. No value of the user's is pasted into one of its scripts."""

import re
import sys
from pathlib import Path

import yaml

from toolpin import console
from toolpin.documents.lockfile.check import toolchain_of
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.exchange import own_source

_RUNNERS = {"linux-64": "ubuntu-latest", "linux-aarch64": "ubuntu-24.04-arm"}


def github_workflow(manifest: Manifest, locked: Locked, spec: str | None) -> str:
    name, has_cuda = locked.environment, bool(toolchain_of(manifest, locked).nvcc)
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise ToolpinError(
            f"pixi does not accept `{name}` as the name of an environment",
            hint="use lower-case letters, digits and dashes",
        )
    if locked.platform not in _RUNNERS:
        raise ToolpinError(
            f"GitHub has no runner for a toolchain on {locked.platform}",
            hint=f"choose {' or '.join(_RUNNERS)} with `--platform`",
        )
    root = manifest.root.resolve()
    repository = next((one for one in (root, *root.parents) if (one / ".git").exists()), root)
    spec = own_source.chosen(spec, repository)
    if not spec:
        console.note(
            "a runner cannot reach the place that this toolpin came from: set the repository "
            "variable `TOOLPIN_SPEC` to a git URL for pip, or pass one with `--toolpin`"
        )
    values = {
        "suffix": "" if name == "default" else f"-{name}",
        "flag": "" if name == "default" else f" -e {name}",
        "platform": locked.platform,
        "minutes": "360" if locked.source_packages else "60",
        "runner": _RUNNERS[locked.platform],
        "folder": _text(root.relative_to(repository).as_posix()),
        "spec": _text(spec) if spec else "${{ vars.TOOLPIN_SPEC }}",
    }
    template = Path(__file__).with_name("workflow.yml.in").read_text("utf-8")
    template = re.sub(r"(?s)<cuda>\n(.*?)</cuda>\n", r"\1" if has_cuda else "", template)
    return re.sub(r"<(\w+)>", lambda found: values[found[1]], template)


def _text(value: str) -> str:
    """A YAML string that GitHub reads as `value`, with no expression evaluated."""
    if re.search(r"[\ud800-\udfff]", value):
        raise ToolpinError(
            f"a workflow cannot name `{value.encode(errors='replace').decode()}`: it is not UTF-8",
            hint="rename it",
        )
    inert = value.replace("${{", "${{ '$' }}{{")
    return yaml.safe_dump(inert, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
