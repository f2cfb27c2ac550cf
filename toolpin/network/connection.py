"""How a workspace reaches the network: its settings, the timeout, and `--offline`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import rattler

from toolpin import variables
from toolpin.errors import ToolpinError


@dataclass(frozen=True)
class Connection:
    config: rattler.Config
    """Mirrors, proxies and stored credentials."""
    repodata: Path
    """The cache of channel indexes."""
    root: Path
    """The folder from which relative paths start."""
    logins: Mapping[str, str] = field(default_factory=dict)
    """`user:password` by origin, such as `https://example.org`."""

    def with_login(self, url: str) -> str:
        parts = urlsplit(url)
        login = self.logins.get(f"{parts.scheme}://{parts.netloc}")
        return url.replace("://", f"://{login}@", 1) if login else url


def require_online() -> None:
    if variable := variables.turning_on("offline"):
        raise ToolpinError(
            f"this needs the channels, and `{variable}` forbids the network",
            hint=f"run the command without `{variable}`",
        )


def forbidden_offline(names: list[str]) -> ToolpinError:
    flag = variables.flag_name("offline")
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ToolpinError(
        f"`{flag}` forbids downloading {', '.join(names[:5])}{more}",
        hint=f"run the command once without `{flag}`",
    )


ATTEMPTS = 3
"""How often a download that stalls or is cut off is started."""


def timeout() -> float:
    """The time for which a server may send nothing."""
    text = os.environ.get("TOOLPIN_HTTP_TIMEOUT", "").strip() or "30"
    if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
        raise ToolpinError(
            f"`TOOLPIN_HTTP_TIMEOUT` is `{text}`", hint="set it to a number of seconds, such as 60"
        )
    return float(text)


def timed_out(message: str) -> ToolpinError:
    return ToolpinError(
        f"{message}, in each of {ATTEMPTS} attempts",
        hint="check your network and proxy settings; `TOOLPIN_HTTP_TIMEOUT` allows more seconds",
    )
