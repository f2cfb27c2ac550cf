"""Which of the user's own indexes count beside a manifest's `pypi-options`."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from toolpin import console
from toolpin.errors import ToolpinError
from toolpin.system.network.download import local_path
from toolpin.tools.uv import settings, user_settings
from toolpin.tools.uv.user_settings import Index

Options = Mapping[str, Any]
KEYS = {"index": "index-url", "extra": "extra-index-urls", "links": "find-links"}
"""pixi's name for each kind."""
_NAME_IT = "set `index-url` under `[pypi-options]` in the manifest"
TORCH_INDEX = re.compile(
    r"/(?:whl|pytorch-wheels)(?:/(?:nightly|test|lts/[\d.]+))?"
    r"(?:/(?P<tag>cu\d{2,3}|cpu[\w.-]*|rocm[\d.]+|xpu))?"
    r"(?P<page>/torch(?:_stable\.html|_nightly\.html)?)?/*$"
)


class UserIndexes:
    """`public` gives the addresses of the default index: its own, and then its mirror's."""

    def __init__(self, root: Path, public: Callable[[], list[str]]) -> None:
        self._root, self._public = root, public
        self._announced: set[Index] = set()

    @functools.cached_property
    def _read(self) -> list[Index]:
        return user_settings.read(self._root)

    @property
    def logins(self) -> dict[str, str]:
        """By origin. A broken file stops a command only where an index is needed."""
        with suppress(ToolpinError):
            named = (one for one in reversed(self._read) if one.login)
            return {"{}://{}".format(*urlsplit(one.url)): one.login for one in named}
        return {}

    def is_public(self, url: str) -> bool:
        return url.rstrip("/") in (one.rstrip("/") for one in self._public())

    @functools.cached_property
    def _private(self) -> list[Index]:
        """The toolchain decides where torch and CUDA come from, so their indexes do not count."""
        named = [
            one for one in self._read if not is_torch_index(one.url) and not is_nvidias(one.url)
        ]
        public = [one for one in named if one.is_remote and self.is_public(one.url)]
        # Extra indexes are asked first, and the public one must be asked last.
        is_last = any(one.kind == "extra" for one in public)
        found: dict[tuple[str, str], Index] = {}
        for one in (one for one in named if one not in public):
            one = replace(one, kind="extra") if is_last and one.kind == "index" and one.url else one
            path = local_path(one.url, self._root)
            if one.kind == "index" or not path or os.path.exists(path):
                found.setdefault((one.kind, one.url.rstrip("/")), one)
        return list(found.values())

    def beside(self, options: Options) -> list[Index]:
        """Those that `options` lack. A main index that is not the user's own rules them all out."""
        named = {url.rstrip("/") for url in urls(options, self._root)}
        main = [one for one in self._private if one.kind == "index"]
        if own := options.get("index-url"):
            if own.rstrip("/") not in (one.url.rstrip("/") for one in main):
                return []
        elif len(main) > 1:
            raise ToolpinError(
                f"`{main[0].origin}` and `{main[1].origin}` disagree on the PyPI index",
                hint=f"{_NAME_IT}, or {main[1].way_out}",
            )
        lacking = (one for one in self._private if one.url.rstrip("/") not in named)
        return [one for one in lacking if not own or one.kind != "index"]

    def can_be_shared(self, index: Index) -> bool:
        """Whether a colleague finds it too."""
        return index.is_remote or (index.kind == "links" and self._inside(index) is not None)

    def for_lock(self, options: Options) -> dict[str, Any]:
        """`options` with the indexes that a lock may name."""
        found = self.beside(options)
        for one in found:
            if one.kind == "index" and not self.can_be_shared(one):
                what = f"names the folder `{one.url}` as the index" if one.url else "has `no-index`"
                raise ToolpinError(
                    f"`{one.origin}` {what}, and a lock must install on other machines too",
                    hint=f"{_NAME_IT}, or {one.way_out}",
                )
        return self.added(options, filter(self.can_be_shared, found))

    def for_builds(self, options: Options) -> dict[str, Any]:
        """uv's settings for build requirements that are not locked. So folders serve too."""
        found = self.beside(options)
        for one in (one for one in found if one.url and one not in self._announced):
            self._announced.add(one)
            console.note(f"build requirements may come from `{one.url}`, as `{one.origin}` says")
        merged = self.added(options, (one for one in found if one.url))
        result = settings.for_uv(merged, self._root, self._public()[0])
        if any(one.kind == "extra" and not one.is_remote for one in found):
            # A folder has few of a package's releases, and must not hide the others.
            result.setdefault("index-strategy", "unsafe-first-match")
        return result | ({} if all(one.url for one in found) else {"no-index": True})

    def added(self, options: Options, indexes: Iterable[Index]) -> dict[str, Any]:
        merged = dict(options)
        for one in indexes:
            key, value = KEYS[one.kind], self.written(one)
            merged[key] = value if one.kind == "index" else [*merged.get(key, ()), value]
        return merged

    def written(self, index: Index) -> Any:
        """As a manifest has it."""
        if index.kind != "links":
            return index.url
        inside = self._inside(index)
        return {"path": f"./{inside}"} if inside else {"url": index.url}

    def _inside(self, index: Index) -> Path | None:
        path = local_path(index.url, self._root)
        return path.relative_to(self._root) if path and path.is_relative_to(self._root) else None


def urls(options: Options, root: Path) -> list[str]:
    """Of every index and list of files in `options`."""
    links = (url_of(one, root) for one in options.get("find-links", ()))
    return [*filter(None, [options.get("index-url")]), *options.get("extra-index-urls", ()), *links]


def url_of(entry: str | Mapping[str, str], root: Path) -> str:
    """For an entry of `extra-index-urls` or of `find-links`."""
    if isinstance(entry, str):
        return entry
    return entry.get("url") or Path(os.path.normpath(root / entry["path"])).as_uri()


def is_torch_index(url: str) -> bool:
    found = TORCH_INDEX.search(url)
    return bool(found and (found["tag"] or found["page"] or "torch" in url))


def is_nvidias(url: str) -> bool:
    return "nvidia" in (urlsplit(url).hostname or "").split(".")
