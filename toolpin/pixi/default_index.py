"""The index that pixi uses when a manifest names none.

Workaround: no pixi command prints it, so it is read from an error about a lock that lacks it. No
fix is known.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from toolpin.errors import ToolpinError
from toolpin.pixi import messages
from toolpin.pixi.run import Pixi

_PROBE = {
    "pixi.toml": '[workspace]\nchannels = []\nplatforms = ["linux-64"]\n'
    '[pypi-dependencies]\nprobe = "*"\n',
    "pixi.lock": "version: 6\nenvironments:\n  default:\n    channels: []\n    indexes: []\n"
    "    packages: {linux-64: []}\npackages: []\n",
}


def default_index(pixi: Pixi) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in _PROBE.items():
            Path(folder, name).write_text(text)
        said = replace(pixi, manifest=Path(folder, "pixi.toml")).why_outdated()
    if not (url := messages.first_url(said or "")):
        raise ToolpinError(
            f"`{pixi.program}` does not tell its default PyPI index",
            hint="unset `TOOLPIN_PIXI`, so that toolpin uses a pixi that it knows",
        )
    return url
