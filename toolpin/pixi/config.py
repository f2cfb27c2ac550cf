"""pixi's settings."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolpin import files, toml
from toolpin.errors import ToolpinError

if TYPE_CHECKING:
    import rattler

LOCAL = Path(".pixi", "config.toml")
"""A workspace's own settings."""


def load(root: Path) -> "rattler.Config":
    """pixi's global settings, with those of the workspace in `root` on top of them."""
    import rattler
    from rattler.exceptions import ConfigError

    places = [*rattler.Config.config_search_paths("pixi"), (root / LOCAL, False)]
    try:
        return rattler.Config.load_from_locations([p for p in places if p[0].is_file()])
    except ConfigError as error:
        raise ToolpinError(
            f"pixi's configuration cannot be read: {error}", hint="fix or remove that file"
        ) from error


def _home() -> Path:
    """The folder of the global settings that win over the other global ones."""
    return Path(os.environ.get("PIXI_HOME") or Path.home() / ".pixi")


def cache_root() -> Path | None:
    """`cache.root` in the global settings. pixi itself reports a broken file."""
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for folder in (_home(), config_home / "pixi", Path("/etc/pixi")):
        with contextlib.suppress(ToolpinError, KeyError, TypeError, RuntimeError):
            path = Path(toml.read(folder / "config.toml")["cache"]["root"]).expanduser()
            return path if path.is_absolute() else None
    return None


@contextlib.contextmanager
def overridden(changes: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Variables under which pixi sees the user's global settings, with `changes` merged in."""
    import tomlkit

    if not changes:
        yield {}
        return
    own = _home() / "config.toml"
    settings = toml.loads(files.read_text(own)) if own.is_file() else {}
    for key, value in changes.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    with tempfile.TemporaryDirectory() as home:
        files.write(Path(home, "config.toml"), tomlkit.dumps(settings))
        yield {"PIXI_HOME": home}


def set_local(root: Path, changes: Mapping[str, Any]) -> None:
    """Change the settings of the workspace in `root`."""
    import tomlkit

    document = tomlkit.parse(files.read_text(root / LOCAL) if (root / LOCAL).exists() else "")
    document.update(changes)
    files.write(root / LOCAL, tomlkit.dumps(document))
