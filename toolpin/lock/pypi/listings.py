"""Which files an index, or a list of links, has of a package."""

import functools
import html
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from packaging.utils import canonicalize_name

from toolpin.system.network import download
from toolpin.tools.uv.model import File
from toolpin.workspace.model import Workspace

_LINK = re.compile(r"""(?i)<a\s[^>]*?href\s*=\s*["']?([^"'\s>]+)""")
_NAME = re.compile(r"(.+?)-\d.*\.(?:whl|zip|tar\.\w+)").fullmatch


def files(
    workspace: Workspace, url: str, names: Iterable[str], *, is_flat: bool = False
) -> dict[str, list[File]]:
    """For those of `names` that it has. With `is_flat`, one page or folder lists all its files."""
    base, mark, query = url.partition("?")
    pages = {name: url if is_flat else f"{base.rstrip('/')}/{name}/{mark}{query}" for name in names}
    known = _known(workspace)
    due = set(pages.values()) - known.keys()
    remote = {one for one in due if not download.local_path(one, workspace.root)}
    texts = download.pages(sorted(remote), workspace.connection)
    for page in due:
        path, known[page] = download.local_path(page, workspace.root), {}
        for file in _on_disk(path) if path else _linked(page, texts.get(page, "")):
            if named := _NAME(download.file_name(file.location)):
                known[page].setdefault(canonicalize_name(named[1]), []).append(file)
    return {name: known[page][name] for name, page in pages.items() if name in known[page]}


@functools.cache
def _known(workspace: Workspace) -> dict[str, dict[str, list[File]]]:
    """The pages that this command has read."""
    return {}


def _on_disk(path: Path) -> Iterator[File]:
    if os.path.isdir(path) and not os.path.isfile(path / "index.html"):
        yield from (File(one.as_uri(), {}) for one in sorted(path.iterdir()))
    elif os.path.isfile(page := path / "index.html" if os.path.isdir(path) else path):
        yield from _linked(page.as_uri(), page.read_text("utf-8", "replace"))


def _linked(page: str, text: str) -> Iterator[File]:
    for link in (urljoin(page, html.unescape(one)) for one in _LINK.findall(text)):
        kind, _, digest = urlsplit(link).fragment.partition("=")
        yield File(link.partition("#")[0], {kind: digest} if digest else {})
