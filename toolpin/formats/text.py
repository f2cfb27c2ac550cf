"""A project file's text, without what terminals, web pages and `cat` leave in it."""

import re
from pathlib import Path

from toolpin import files

_DEBRIS = re.compile(r"\x1b\[[\d;]*[mK]|[\ufeff\u200b\x1a]|^```\w*[ \t]*$", re.MULTILINE)


def read_clean(path: Path) -> str:
    """Every line keeps its number."""
    return _DEBRIS.sub("", files.read_text(path)).replace("\xa0", " ")
