"""Reading `conda-lock.yml` and `@EXPLICIT` files into the shape of a `pixi.lock`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from toolpin import yaml
from toolpin.documents.lockfile import document
from toolpin.documents.lockfile.document import Document
from toolpin.documents.manifest.model import DEFAULT
from toolpin.errors import ToolpinError
from toolpin.toolchain.pypi.location import Location

CONDA_LOCK_FORMAT = 1
_ALWAYS = ("main", "dev")
"""The categories that `conda-lock install` takes unless told otherwise."""
_RESTORE = "restore it from version control, or have it written again"

Listing = dict[str, dict[str, list[Document]]]
"""Packages by environment and platform."""


def conda_lock(text: str, origin: Path) -> Document:
    try:
        yaml.require_within_limits(text, origin)
        data = yaml.load(text)
        if (version := int(data.get("version", CONDA_LOCK_FORMAT))) > CONDA_LOCK_FORMAT:
            raise ToolpinError(
                f"`{origin}` has format {version}, from a newer conda-lock; this toolpin reads up "
                f"to {CONDA_LOCK_FORMAT}",
                hint="upgrade toolpin",
            )
        named = [
            one["url"] if isinstance(one, dict) else one for one in data["metadata"]["channels"]
        ]
        return _document(_by_category(data["package"]), named)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = "it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
    except KeyError as error:
        problem = f"an entry has no `{error.args[0]}`"
    except ValueError as error:
        problem = str(error)
    except (TypeError, AttributeError):
        problem = "it is not laid out as conda-lock writes it"
    raise ToolpinError(f"`{origin}` is damaged: {problem}", hint=_RESTORE)


def _by_category(entries: list[Document]) -> Listing:
    """Each optional category becomes an environment, on top of what is always installed."""
    categories = dict.fromkeys(entry.get("category", "main") for entry in entries)
    listing: Listing = {}
    for category in ("main", *(one for one in categories if one not in _ALWAYS)):
        name = re.sub(r"[^a-z0-9]+", "-", category.lower()).strip("-") or "extra"
        platforms = listing.setdefault(DEFAULT if category == "main" else name, {})
        for entry in entries:
            if entry.get("category", "main") in (*_ALWAYS, category):
                convert = _from_pip if entry["manager"] == "pip" else _from_conda
                platforms.setdefault(entry["platform"], []).append(convert(entry))
    return listing


def _from_conda(entry: Document) -> Document:
    needs = (entry.get("dependencies") or {}).items()
    depends = [f"{name} {spec}".strip().removesuffix(" *") for name, spec in needs]
    return _conda_package(entry["url"], entry["hash"] or {}, entry["platform"], depends)


def _conda_package(
    url: str, hashes: Mapping[str, str], platform: str, depends: list[str]
) -> Document:
    url = document.as_url(url)
    if not (identity := document.identity(url)):
        raise ValueError(f"`{url}` is not the URL of a conda package")
    package: Document = {"conda": url, "depends": depends, **_hashes(hashes, url)}
    package |= zip(("name", "version", "build"), identity, strict=True)
    return package | {"subdir": "noarch" if url.split("/")[-2] == "noarch" else platform}


def _from_pip(entry: Document) -> Document:
    url, hashes = (entry.get("source") or entry)["url"], entry["hash"] or {}
    if url.startswith("git+"):
        # conda-lock keeps the commit where a hash would be.
        found = re.fullmatch(r"(git\+\w+://[^/]*/[^@#]+)(?:@([^#]+))?(?:#(.*))?", url)
        if not found or not (commit := hashes.get("sha256") or found[2]):
            raise ValueError(f"`{url}` names no commit")
        folder = re.search(r"subdirectory=[^&]+", found[3] or "")
        query = "&".join([*([folder[0]] if folder else []), f"rev={commit}"])
        url, hashes = f"{found[1]}?{query}#{commit}", {}
    else:
        url = Location.direct(url).text if entry.get("source") and url.startswith("http") else url
        url = url.partition("#")[0]
    needs = (entry.get("dependencies") or {}).items()
    return {
        "pypi": url,
        "name": str(canonicalize_name(entry["name"])),
        "version": entry["version"],
        **_hashes(hashes, url),
        "requires_dist": [_requirement(name, spec) for name, spec in needs],
    }


def _requirement(name: str, spec: str) -> str:
    """conda-lock writes versions as Poetry does, of which pip's format is only a part."""
    try:
        return str(Requirement(f"{name}{'==' if spec[:1].isdigit() else ''}{spec}"))
    except InvalidRequirement:
        return name


def _hashes(given: Mapping[str, str], url: str) -> dict[str, str]:
    found = {}
    for kind, length in (("sha256", 64), ("md5", 32)):
        if (value := given.get(kind, "")) not in ("", "null", "~"):
            if not re.fullmatch(rf"[0-9a-fA-F]{{{length}}}", value):
                raise ValueError(f"the {kind} of `{url}` is not {length} hexadecimal digits")
            found[kind] = value.lower()
    return found


def explicit(text: str, origin: Path) -> Document:
    lines = [line.strip() for line in text.split("\n")]
    stated = re.search(r"^# *platform: *(\S+)", text, re.MULTILINE)
    subdirs = re.findall(r"^[^#\s]\S*/((?:linux|osx|win)-\w+)/[^/\n]+$", text, re.MULTILINE)
    platform = subdirs[0] if subdirs else stated[1] if stated else "linux-64"
    packages = []
    for number, line in enumerate(lines, 1):
        try:
            # conda-lock writes its PyPI packages as comments of this form.
            if pip := re.fullmatch(r"# pip (\S+) @ (\S+?)(?:#sha256=(\w+))?", line):
                packages.append(_from_pip_comment(pip[1], pip[2], pip[3] or ""))
            elif line and line[0] not in "#@":
                url, _, digest = line.partition("#")
                digest = digest.removeprefix("sha256:")
                hashes = {"md5" if len(digest) == 32 else "sha256": digest}
                packages.append(_conda_package(url, hashes, platform, []))
        except ValueError as error:
            raise ToolpinError(f"`{origin}`, line {number}: {error}", hint=_RESTORE) from None
    return _document({DEFAULT: {platform: packages}}, [])


def _from_pip_comment(name: str, url: str, sha256: str) -> Document:
    file = url.rpartition("/")[2]
    if not (version := re.match(r".+?-(\d[^-]*?)(?:-.*\.whl|\.tar\.gz|\.zip)$", file)):
        raise ValueError(f"`{url}` does not tell the version of `{name}`")
    return _from_pip({"name": name, "version": version[1], "url": url, "hash": {"sha256": sha256}})


def _document(listing: Listing, named: list[str]) -> Document:
    every = [one for platforms in listing.values() for found in platforms.values() for one in found]
    channels = _channels((one["conda"] for one in every if "conda" in one), named)
    environments: dict[str, Any] = {
        name: {
            "channels": [{"url": url} for url in channels],
            "packages": {
                platform: [dict([key]) for key in dict.fromkeys(map(_key, found))]
                for platform, found in platforms.items()
            },
        }
        for name, platforms in listing.items()
    }
    packages = list({_key(one): one for one in every}.values())
    return {"version": 6, "environments": environments, "packages": packages}


def _key(package: Document) -> tuple[str, str]:
    return next(iter(package.items()))


def _channels(locations: Iterable[str], named: list[str]) -> list[str]:
    """The channels that the packages came from, in the order in which the file names them."""

    def rank(url: str) -> int:
        matches = (i for i, name in enumerate(named) if url.rstrip("/").endswith(name.rstrip("/")))
        return next(matches, len(named))

    return sorted(dict.fromkeys(map(document.channel_of, locations)), key=rank)
