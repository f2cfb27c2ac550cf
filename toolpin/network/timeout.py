"""How long toolpin waits for a server."""

import os
import re

from toolpin.errors import ToolpinError

ATTEMPTS = 3
"""How often a download that stalls or is cut off is started."""


def seconds() -> float:
    """The time for which a server may send nothing."""
    text = os.environ.get("TOOLPIN_HTTP_TIMEOUT", "").strip() or "30"
    if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
        raise ToolpinError(
            f"`TOOLPIN_HTTP_TIMEOUT` is `{text}`", hint="set it to a number of seconds, such as 60"
        )
    return float(text)


def failure(message: str) -> ToolpinError:
    return ToolpinError(
        f"{message}, in each of {ATTEMPTS} attempts",
        hint="check your network and proxy settings; `TOOLPIN_HTTP_TIMEOUT` allows more seconds",
    )
