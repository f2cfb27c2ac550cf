"""A TOML file whose values can be traced back to their lines."""

import re
from pathlib import Path
from typing import Any, TypeVar

from toolpin import toml
from toolpin.exchange.projects.model import Line

_T = TypeVar("_T")
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "a string in quotes"}


class Document:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._lines = text.split("\n")
        self.root = toml.parse(text, path)

    def line(self, needle: object, said: str | None = None) -> Line:
        """The first line that has `needle` as a key or a value; failing that, anywhere."""
        word = re.escape(plain := str(needle))
        lines = [(number, text) for number, text in enumerate(self._lines, 1) if plain in text]
        for pattern in (rf"""^\s*{word}\s*=|^[^#]*["']{word}["']""", rf"^[^#]*{word}"):
            for number, text in lines:
                if re.search(pattern, text):
                    return Line(self.path, number, said or str(needle))
        return Line(self.path, 1, said or str(needle))

    def size(self, *dotted: str) -> int:
        """How many values there are under these keys."""

        def count(value: object) -> int:
            inner = list(value.values()) if isinstance(value, dict) else value
            return sum(map(count, inner)) if isinstance(inner, list) else 1

        pairs = (one.rpartition(".") for one in dotted)
        return sum(
            count((self.get(self.root, p, dict) if p else self.root).get(k, []))
            for p, _, k in pairs
        )

    def typed(self, value: object, kind: type[_T], key: str) -> _T:
        if not isinstance(value, kind):
            raise self.line(key).error("has a value of the wrong type", f"write {_KINDS[kind]}")
        return value

    def get(self, table: dict[str, Any], dotted: str, kind: type[_T]) -> _T:
        """The value at `dotted` in `table`, which is empty if there is none."""
        *parents, last = dotted.split(".")
        for key in parents:
            table = self.typed(table.get(key, {}), dict, key)
        return self.typed(table.get(last, kind()), kind, last)

    def each(self, table: dict[str, Any], dotted: str, kind: type[_T]) -> list[_T]:
        """The entries of the list at `dotted`, where a lone entry counts as a list."""
        parent, _, last = dotted.rpartition(".")
        value = (self.get(table, parent, dict) if parent else table).get(last, [])
        return self.listed(value, kind, last)

    def listed(self, value: object, kind: type[_T], key: str) -> list[_T]:
        return [self.typed(one, kind, key) for one in (value if type(value) is list else [value])]

    def location(self, source: dict[str, Any]) -> str:
        """The URL or path in a uv or Poetry source table; empty if it has none."""
        if not (git := self.get(source, "git", str)):
            return self.get(source, "url", str) or self.get(source, "path", str)
        url = re.sub(r"^(\w+@[^/:]+):", r"ssh://\1/", git).removeprefix("git+")
        revision = next((source[key] for key in ("rev", "tag", "branch") if key in source), None)
        folder = source.get("subdirectory")
        return (
            f"git+{url}"
            + (f"@{revision}" if revision else "")
            + (f"#subdirectory={folder}" if folder else "")
        )
