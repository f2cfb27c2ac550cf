"""pixi's `pypi-options`, as uv's settings and as a lock records them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def for_uv(options: Mapping[str, Any], root: Path, default_index: str) -> dict[str, Any]:
    links = options.get("find-links", [])
    settings = {
        "index-url": options.get("index-url", default_index),
        "extra-index-url": options.get("extra-index-urls"),
        "find-links": [one.get("url") or str(root / one["path"]) for one in links],
        "index-strategy": options.get("index-strategy"),
        "prerelease": options.get("prerelease-mode"),
        "only-binary": _names(options.get("no-build")),
        "no-binary": _names(options.get("no-binary")),
    }
    return {key: value for key, value in settings.items() if value}


def for_lock(options: Mapping[str, Any], default_index: str) -> dict[str, Any]:
    indexes = [options.get("index-url", default_index), *options.get("extra-index-urls", ())]
    links = options.get("find-links")
    return {"indexes": indexes, **({"find-links": links} if links else {})}


def _names(value: bool | list[str] | None) -> list[str]:
    return [":all:"] if value is True else list(value or ())
