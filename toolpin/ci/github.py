"""The GitHub Actions workflow. No value of the user's is pasted into one of its scripts."""

import json
import re
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from toolpin import console, credentials
from toolpin.errors import ToolpinError, UsageError
from toolpin.lockfile.check import toolchain_of
from toolpin.lockfile.model import Locked
from toolpin.manifest.model import Manifest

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
    spec = _own_source(repository) if spec is None else _checked_source(spec)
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


def _checked_source(spec: str) -> str:
    """A source that the user named, fit to be committed."""
    secret = credentials.has_login(spec.replace("ssh://git@", "ssh://"))
    if secret or re.search(r"://\S*\?", spec):
        raise UsageError(
            "`--toolpin` contains a login or a query, and the workflow would publish it",
            hint="leave it out of the URL, and give the workflow's `TOOLPIN_SPEC` a secret",
        )
    if not re.search(r"/|^\.$|\.(whl|tar\.gz)$", spec) or spec.startswith("-"):
        raise UsageError(
            f"`--toolpin {spec}` is not a URL or a path, and toolpin is not on PyPI",
            hint="give one such as `git+https://example.org/toolpin@COMMIT` or `./vendor/toolpin`",
        )
    return spec


def _own_source(repository: Path) -> str | None:
    """Where pip got this toolpin, if a checkout of `repository` can reach that place too."""
    try:
        origin = json.loads(metadata.distribution("toolpin").read_text("direct_url.json") or "")
        url = urlsplit(origin["url"])
    except (metadata.PackageNotFoundError, ValueError, KeyError, TypeError):
        return None
    inner = origin.get("subdirectory")
    if url.scheme == "file":
        path = Path(unquote(url.path), inner or "").resolve()
        is_inside = path.is_relative_to(repository) and "vcs_info" not in origin
        return f"./{path.relative_to(repository)}".removesuffix("/.") if is_inside else None
    host = url.netloc.rpartition("@")[2]
    # A runner has no SSH key.
    place = f"https://{url.hostname}" if url.scheme == "ssh" else f"{url.scheme}://{host}"
    place += url.path
    if credentials.has_login(place) or url.query:
        return None
    fragment = [f"subdirectory={inner}"] if inner else []
    if vcs := origin.get("vcs_info"):
        place = f"{vcs['vcs']}+{place}@{vcs['commit_id']}"
    elif sha256 := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragment.insert(0, f"sha256={sha256}")
    return f"{place}#{'&'.join(fragment)}" if fragment else place
