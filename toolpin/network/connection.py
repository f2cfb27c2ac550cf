"""The settings with which a workspace reaches the network, and `--offline`, which forbids it."""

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
