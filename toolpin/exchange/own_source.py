"""Where a workflow or an image gets toolpin from, since it is not on PyPI."""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from toolpin import credentials
from toolpin.errors import UsageError


def chosen(named: str | None, checkout: Path) -> str | None:
    """What pip is to install. A path starts at `checkout`."""
    return _own_source(checkout) if named is None else _checked_source(named)


def _checked_source(spec: str) -> str:
    """A source that the user named, fit to be committed."""
    secret = credentials.has_login(spec.replace("ssh://git@", "ssh://"))
    if secret or re.search(r"://\S*\?", spec):
        raise UsageError(
            "`--toolpin` contains a login or a query, and the file would publish it",
            hint="leave it out of the URL, and give `TOOLPIN_SPEC` a secret",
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
