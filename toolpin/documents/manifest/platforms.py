"""The entries of a workspace's `platforms`. From pixi 0.71, an entry can be a table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_VIRTUAL = {"cuda": "__cuda", "archspec": "__archspec", "glibc": "__glibc", "linux": "__linux"}
_VIRTUAL |= {"macos": "__osx", "osx": "__osx", "windows": "__win"}
_DEFAULTS = {"glibc": "2.28", "linux": "4.18"}


@dataclass(frozen=True)
class Platform:
    name: str
    """By which features and targets refer to it."""
    subdir: str
    virtual: Mapping[str, str] = field(default_factory=dict)
    """The versions of the virtual packages that it declares, such as `__cuda`."""

    @classmethod
    def of(cls, entry: str | Mapping[str, Any]) -> "Platform":
        if isinstance(entry, str):
            return cls(entry, entry)
        subdir = str(entry.get("platform") or entry["name"])
        keys = [*_VIRTUAL, *sorted(key for key in entry if key.startswith("__"))]
        values = {key: entry[key] for key in keys if key in entry}
        if isinstance(cuda := values.get("cuda"), Mapping):
            values["cuda"] = cuda["driver"]
            values |= {"__cuda_arch": cuda["arch"]} if "arch" in cuda else {}
        unusual = (f"{k}-{v}" for k, v in values.items() if _DEFAULTS.get(k) != str(v))
        derived = re.sub(r"[^A-Za-z0-9]+", "-", "-".join([subdir, *unusual]))
        virtual = {
            _VIRTUAL.get(key, key): f"0={value}" if key == "archspec" else str(value)
            for key, value in values.items()
        }
        return cls(str(entry.get("name") or derived), subdir, virtual)
