"""The signatures, read from the TOML files in this folder."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolpin import toml
from toolpin.diagnose.explain.phrases import Phrase, expand
from toolpin.diagnose.explain.text import squeeze

FOLDER = Path(__file__).parent


@dataclass(frozen=True, eq=False)
class Signature:
    """Phrases that show a cause, set a mark for other signatures, or contain versions."""

    phrases: tuple[Phrase, ...]
    unless: tuple[bytes, ...] = ()
    cause: str | None = None
    mark: str | None = None
    fix: str | None = None
    remedy: str | None = None
    needs: Sequence[str] = ()
    without: Sequence[str] = ()
    weak: bool = False
    loud: bool = False
    latest: bool = False
    severity: str = "error"
    otherwise: str | None = None


@functools.cache
def signatures() -> list[Signature]:
    files = [toml.loads(path.read_text("utf-8")) for path in sorted(FOLDER.glob("*.toml"))]
    lists = {name: words for data in files for name, words in data.get("lists", {}).items()}
    return [_signature(row, lists) for data in files for row in data.get("signature", [])]


def _signature(row: Mapping[str, Any], lists: Mapping[str, Sequence[str]]) -> Signature:
    def wordings(key: str) -> list[str]:
        return [one for text in row.get(key, []) for one in expand(text, lists)]

    unless = [*wordings("unless"), *(() if "mark" in row else lists["harmless"])]
    return Signature(
        tuple(dict.fromkeys(map(Phrase.parse, wordings("says")))),
        tuple(squeeze(text.encode()) for text in unless),
        **{key: value for key, value in row.items() if key not in ("says", "unless")},
    )
