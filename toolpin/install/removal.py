"""What a repair takes out. It is written down first, so that the next install can finish it."""

import json
from pathlib import Path
from typing import NamedTuple

from toolpin import files
from toolpin.install.tree import Tree
from toolpin.pixi.prefix import INSTALLED_MARKERS
from toolpin.workspace import layout

_FORMAT = 1


class Removal(NamedTuple):
    records: list[str]
    """Files in `conda-meta`, and `.dist-info` folders."""
    paths: list[str]


def _journal(root: Path, environment: str) -> Path:
    return layout.install_record(root, environment).with_suffix(f".repair-v{_FORMAT}")


def carry_out(root: Path, environment: str, tree: Tree, removal: Removal) -> None:
    """Records go before files, so that even plain pixi links those packages again."""
    layout.install_record(root, environment).unlink(missing_ok=True)
    files.write(_journal(root, environment), json.dumps(removal))
    tree.remove(INSTALLED_MARKERS)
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
    halves = [path for path in tree.entries if f"{files.DISCARDED}/" in path]
    carry_out(root, environment, tree, Removal(removal.records, removal.paths + halves))
