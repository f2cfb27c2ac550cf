"""What a repair takes out. It is written down first, so that the next install can finish it."""

import json
from pathlib import Path
from typing import NamedTuple

from toolpin import files
from toolpin.install.tree import Tree
from toolpin.pixi.cache_entries import DISCARDED
from toolpin.workspace import layout

_FORMAT = 1
_PIXI_MARKS = ("conda-meta/pixi", "conda-meta/.pixi-environment-fingerprint")
"""With these, pixi would take the prefix as installed and look no further."""


class Removal(NamedTuple):
    records: list[str]
    """Files in `conda-meta`, and `.dist-info` folders."""
    paths: list[str]


def _journal(root: Path, environment: str) -> Path:
    return layout.stamp(root, environment).with_suffix(f".repair-v{_FORMAT}")


def carry_out(root: Path, environment: str, tree: Tree, removal: Removal) -> None:
    """Records go before files, so that even plain pixi links those packages anew."""
    layout.stamp(root, environment).unlink(missing_ok=True)
    files.write(_journal(root, environment), json.dumps(removal))
    tree.remove(_PIXI_MARKS)
    for record in removal.records:
        tree.remove_at_once(record) if record in tree.folders else tree.remove([record])
    tree.remove(removal.paths)
    _journal(root, environment).unlink()


def finish(root: Path, environment: str, prefix: Path) -> None:
    """Complete the removal that an interrupted repair began, if there is one."""
    try:
        removal = Removal(*json.loads(_journal(root, environment).read_bytes()))
    except (OSError, ValueError, TypeError):
        return
    tree = Tree(prefix)
    halves = [path for path in tree.entries if f"{DISCARDED}/" in path]
    carry_out(root, environment, tree, Removal(removal.records, removal.paths + halves))
