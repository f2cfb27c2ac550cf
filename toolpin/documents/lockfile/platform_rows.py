"""The rows of a lock's `platforms`.

From 0.71, pixi gives a platform that has CUDA or an unusual glibc a row of its own, called `p1`,
`p2` and so on. toolpin works with rows that are named after their subdir, which every pixi reads,
and gives a lock its own names back when it saves it.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from toolpin.toolchain.request import PORTABLE_GLIBC
from toolpin.toolchain.versions import release

Document = dict[str, Any]
Needs = Callable[[str, str], Mapping[str, str]]
"""The virtual packages that a manifest declares for an environment and a subdir."""


def has_cuda(virtual_packages: list[str]) -> bool:
    return any(one.startswith("__cuda=") for one in virtual_packages)


def plain(lock: Document, *, alone: bool = False) -> Document:
    """`lock`, in which each environment has a row named after each of its subdirs.

    Of two rows for one subdir, the other keeps its name. With `alone`, only CUDA's stays.
    """
    rows = {row["name"]: row for row in lock["platforms"]}

    def renamed(listed: Document) -> Document:
        result = {}
        for name in sorted(listed, key=lambda name: not has_cuda(_virtual(rows[name]))):
            subdir = _subdir(rows[name])
            if subdir not in result and (alone or name == subdir or subdir not in listed):
                result[subdir] = listed[name]
            elif not alone:
                result[name] = listed[name]
        return result

    environments = {
        name: {**entry, "packages": renamed(entry.get("packages") or {})}
        for name, entry in lock["environments"].items()
    }
    subdirs = {one: {"name": one} for one in map(_subdir, rows.values())}
    used = {name for entry in environments.values() for name in entry["packages"]}
    kept = {name: row for name, row in rows.items() if name in used} | subdirs
    return {**lock, "platforms": [*kept.values()], "environments": environments}


def in_style_of(old: Document, new: Document, needs: Needs) -> Document:
    """The plain lock `new` with the rows of `old`, changed as far as the manifest has."""
    known: dict[str, Document] = {row["name"]: row for row in old["platforms"]}
    given: dict[str, Document] = {row["name"]: row for row in new["platforms"]}

    def row_for(environment: str, name: str) -> Document:
        if name != _subdir(given[name]):
            return given[name]
        listed = old["environments"].get(environment, {}).get("packages") or {}
        own = [known[one] for one in listed if _subdir(known[one]) == name]
        if not name.startswith("linux-") or len(own) > 1:
            return next((one for one in own if one["name"] == name), (*own, given[name])[0])
        wanted = {"__glibc": PORTABLE_GLIBC, **needs(environment, name)}
        others = [*own, *(one for one in known.values() if _subdir(one) == name)]
        return next((one for one in others if _fits(one, wanted)), _new_row(name, wanted))

    chosen = {
        (environment, name): row_for(environment, name)
        for environment, entry in new["environments"].items()
        for name in entry.get("packages") or {}
    }
    rows = {row["name"]: row for row in chosen.values() if "name" in row}
    free = (name for n in itertools.count(1) if (name := f"p{n}") not in rows)
    for place, row in chosen.items():
        if "name" not in row:
            same = (one for one in rows.values() if {"name": one["name"], **row} == one)
            chosen[place] = next(same, {}) or {"name": next(free), **row}
            rows[chosen[place]["name"]] = chosen[place]
    environments = {
        environment: {
            **entry,
            "packages": {
                chosen[environment, name]["name"]: packages
                for name, packages in (entry.get("packages") or {}).items()
            },
        }
        for environment, entry in new["environments"].items()
    }
    return {**new, "platforms": [*rows.values()], "environments": environments}


def _subdir(row: Document) -> str:
    return str(row.get("subdir", row["name"]))


def _virtual(row: Document) -> list[str]:
    return list(row.get("virtual-packages") or ())


def _fits(row: Document, wanted: Mapping[str, str]) -> bool:
    pairs = (one.partition("=") for one in _virtual(row))
    has = {"__glibc": PORTABLE_GLIBC} | {name: version for name, _, version in pairs}
    return all(release(has.get(n, "")) == release(wanted.get(n, "")) for n in {"__cuda", *wanted})


def _new_row(subdir: str, wanted: Mapping[str, str]) -> Document:
    """It has no name yet, unless it is pixi's default for that subdir."""
    machine = "x86_64" if subdir == "linux-64" else subdir.removeprefix("linux-")
    usual = {"__unix": "0=0", "__linux": "4.18", "__glibc": PORTABLE_GLIBC}
    usual["__archspec"] = f"0={machine}"
    own = {name: version for name, version in wanted.items() if usual.get(name) != version}
    virtual = [f"{name}={own.get(name, usual.get(name))}" for name in {**own, **usual}]
    return {"subdir" if own else "name": subdir, "virtual-packages": virtual}
