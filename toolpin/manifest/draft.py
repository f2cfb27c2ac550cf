"""Changing a manifest's text while keeping every line and comment that is not toolpin's."""

import re
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

from toolpin.manifest.model import Manifest

DEFAULT_CHANNEL = "conda-forge"


def new_manifest(folder: Path, channels: Sequence[str]) -> Manifest:
    # pixi puts the name into the path of a detached environment, where compilers must read it.
    name = re.sub(r"[^a-z0-9_]+", "-", folder.name.lower()).strip("-")[:40] or "workspace"
    workspace = {"name": name, "channels": list(channels) or [DEFAULT_CHANNEL], "platforms": []}
    text = tomlkit.dumps({"workspace": workspace, "dependencies": {}, "tasks": {}})
    return Manifest(folder / "pixi.toml", text)


class Editor:
    """A manifest being changed. Keys are given from pixi's root unless `absolute`."""

    def __init__(self, manifest: Manifest) -> None:
        self._path = manifest.path
        self._prefix = manifest.pixi_keys
        self._text = manifest.text

    @property
    def manifest(self) -> Manifest:
        return Manifest(self._path, self._text)

    def update(
        self,
        keys: Sequence[str],
        values: Mapping[str, Any],
        *,
        remove: Iterable[str] = (),
        absolute: bool = False,
        comment: str | None = None,
    ) -> None:
        """Set `values` in the table at `keys`, and take out those of `remove` that are not set."""
        path = [*(() if absolute else self._prefix), *keys]
        document = tomlkit.parse(self._text)
        table: Any = document
        found = 0
        while found < len(path) and path[found] in table:
            table, found = table[path[found]], found + 1
        if found == len(path) and self._has_header_or_values(table, path):
            _assign(table, values, remove)
            self._text = tomlkit.dumps(document)
        elif not values:
            return
        elif isinstance(table, InlineTable):
            for key in path[found:]:
                table = table.setdefault(key, tomlkit.inline_table())
            _assign(table, values, ())
            self._text = tomlkit.dumps(document)
        else:
            self._append(path, values, comment)

    def _has_header_or_values(self, table: Any, path: Sequence[str]) -> bool:
        header = rf"^\s*\[\s*{re.escape('.'.join(map(_key, path)))}\s*\]"
        if isinstance(table, InlineTable) or re.search(header, self._text, re.MULTILINE):
            return True
        subtables = [v for v in table.values() if isinstance(v, Mapping)]
        return not table or len(subtables) < len(table) or isinstance(subtables[0], InlineTable)

    def _append(self, path: Sequence[str], values: Mapping[str, Any], comment: str | None) -> None:
        # As text: tomlkit would put a new table between a comment and the table that it is about.
        lines = [f"# {line}" for line in (comment or "").splitlines()]
        lines.append(f"[{'.'.join(map(_key, path))}]")
        lines += (f"{_key(key)} = {_item(value).as_string()}" for key, value in values.items())
        self._text = (self._text.rstrip("\n") + "\n\n" + "\n".join(lines) + "\n").lstrip("\n")

    def extend(self, keys: Sequence[str], items: Iterable[str], *, front: bool = False) -> None:
        """Add to the list at `keys` whichever of `items` it lacks."""
        document = tomlkit.parse(self._text)
        array: Any = document
        for key in (*self._prefix, *keys):
            array = array.get(key) if array is not None else None
        if array is None:
            self.update(keys[:-1], {keys[-1]: list(items)})
            return
        for index, item in enumerate(item for item in list(items) if item not in array):
            array.insert(index if front else len(array), item)
        self._text = tomlkit.dumps(document)


def _assign(
    table: MutableMapping[str, Any], values: Mapping[str, Any], remove: Iterable[str]
) -> None:
    for key in remove:
        if key in table and key not in values:
            del table[key]
    # Comments at a table's end are about the next table, so new keys go above them.
    body = table.value.body if isinstance(table, Table) else []
    tail = []
    while body and body[-1][0] is None:
        tail.append(body.pop())
    for key, value in values.items():
        if key not in table or table[key] != value:
            table[key] = _item(value)
    body.extend(reversed(tail))


def _key(key: str) -> str:
    return tomlkit.key(key).as_string()


def _item(value: Any) -> Any:
    if isinstance(value, Mapping):
        entries = ", ".join(f"{_key(k)} = {_item(v).as_string()}" for k, v in value.items())
        return tomlkit.value(f"{{ {entries} }}" if entries else "{}")
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array.multiline(len(value) > 1 and len(str(value)) > 70)
    return tomlkit.item(value)
