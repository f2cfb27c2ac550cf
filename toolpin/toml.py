"""Reading TOML whose comments and layout do not matter."""

import functools
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from tomli import TOMLDecodeError, loads

from toolpin import files
from toolpin.errors import ToolpinError

__all__ = ["bundled", "loads", "parse", "read"]


def parse(text: str, origin: Path) -> dict[str, Any]:
    """Parse a user's file. A number keeps its digits, so the version `3.10` is not `3.1`."""
    try:
        return loads(text, parse_float=Decimal)
    except TOMLDecodeError as error:
        is_merging = re.search(r"^(<{7}|>{7}) ", text, re.MULTILINE)
        raise ToolpinError(
            f"`{origin}`, line {error.lineno}: not valid TOML: {error.msg}",
            hint="finish the merge in that file"
            if is_merging
            else "check the quotes, commas and brackets there",
        ) from None


def read(path: Path) -> dict[str, Any]:
    return parse(files.read_text(path), path)


@functools.cache
def bundled(name: str) -> dict[str, Any]:
    """One of toolpin's own data files, by its path inside the package."""
    return read(Path(__file__).parent / name)
