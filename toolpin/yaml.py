"""Reading and writing YAML."""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from yaml import YAMLError

from toolpin import limits

__all__ = ["YAMLError", "dump", "load", "load_typed", "require_within_limits"]

_AS_TEXT = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def load(text: str) -> Any:
    """Every scalar stays text, so that version `3.10` is not `3.1`."""
    return yaml.load(text, _AS_TEXT)


def load_typed(text: str) -> dict[str, Any]:
    """For a lock that pixi wrote, which quotes what needs it, and that is to be written again."""
    return dict(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def dump(data: object) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.dump(data, Dumper=dumper, sort_keys=False, width=2**20, allow_unicode=True))


@functools.lru_cache(maxsize=4)
def require_within_limits(text: str, origin: Path, most: int = limits.FILE_VALUES) -> None:
    """Call this before a user's text is loaded. Wrong syntax is left for the loader to report."""
    written = aliased = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    with suppress(YAMLError):
        for event in yaml.parse(text, _AS_TEXT):
            if (written := written + 1) > most:
                raise limits.exceeded(origin, f"has over {most:,} values")
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, written + aliased))
                sizes[event.anchor] = limits.ALIASED_VALUES + 1  # It would contain itself.
                if len(opened) > limits.NESTING:
                    raise limits.too_deep(origin)
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = opened.pop()
                sizes[anchor] = written + aliased - start
            elif isinstance(event, yaml.AliasEvent):
                aliased += sizes.get(event.anchor, 1)
                if aliased > limits.ALIASED_VALUES:
                    many = f"has aliases for over {limits.ALIASED_VALUES:,} values"
                    raise limits.exceeded(origin, many)
