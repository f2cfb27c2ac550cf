"""Where another machine can get this toolpin. The name alone would fetch someone else's package."""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from toolpin import credentials
from toolpin.errors import UsageError


def checked(spec: str) -> str:
    """A source that the user named, fit to be committed."""
    secret = credentials.has_login(spec.replace("ssh://git@", "ssh://"))
    if secret or re.search(r"://\S*\?", spec):
        raise UsageError(
            "`--toolpin` holds a login or a query, and the workflow would publish it",
            hint="leave it out of the URL, and give the workflow's `TOOLPIN_SPEC` a secret",
        )
    if not re.search(r"/|^\.$|\.(whl|tar\.gz)$", spec) or spec.startswith("-"):
        raise UsageError(
            f"`--toolpin {spec}` is not a URL or a path, and toolpin is not on PyPI",
            hint="give one such as `git+https://example.org/toolpin@COMMIT` or `./vendor/toolpin`",
        )
    return spec


def detect(repository: Path) -> str | None:
    """What pip recorded at install time, if a checkout of `repository` can reach it too."""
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
