"""Two things that only pixi knows. Neither question solves or fetches anything."""

import re
import tempfile
from pathlib import Path

from toolpin.errors import ToolpinError
from toolpin.pixi.run import Pixi, PixiError

_PROBE = {
    "pixi.toml": '[workspace]\nchannels = []\nplatforms = ["linux-64"]\n'
    '[pypi-dependencies]\nprobe = "*"\n',
    "pixi.lock": "version: 6\nenvironments:\n  default:\n    channels: []\n    indexes: []\n"
    "    packages: {linux-64: []}\npackages: []\n",
}


def objection(pixi: Pixi) -> str | None:
    """Why the lock does not satisfy the manifest, if it does not."""
    try:
        pixi.run(["list", "--locked", "--no-install", "--verbose"], "read the lock")
    except PixiError as error:
        if "not up-to-date" in error.output:
            said = re.search(r"out of date because (.*?)(?:\n INFO|\nError)", error.output, re.S)
            return " ".join(said[1].split()) if said else "it gives no reason"
        pixi.check_manifest()
    return None


def default_index(program: Path) -> str:
    """The index of a manifest that names none. A lock has to spell it out as pixi does."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in _PROBE.items():
            Path(folder, name).write_text(text)
        said = objection(Pixi(program, Path(folder, "pixi.toml")))
    parts = r'scheme: "(\w+)".*?Domain\( "([^"]+)".*?path: "([^"]*)"'
    if not (found := re.search(parts, said or "")):
        raise ToolpinError(
            f"`{program}` does not tell its default PyPI index",
            hint="unset `TOOLPIN_PIXI`, so that toolpin uses a pixi that it knows",
        )
    return f"{found[1]}://{found[2]}{found[3]}"
