"""Taking a pack's wheel for what its sources build here.

The machine that unpacks has another shell and no git history. Neither must lead to another build.
"""

from dataclasses import replace
from pathlib import Path

from toolpin.build import store
from toolpin.build.inputs import names, observed
from toolpin.build.inputs.current import Current, differences
from toolpin.build.packages.package import SourcePackage
from toolpin.tools.uv.distributions import name_and_version


def adopt(
    home: Path, package: SourcePackage, current: Current
) -> tuple[store.Record, Path, list[str]] | None:
    """The record as it is stored now, the wheel, and the packer's variables that differ here."""
    options = []
    for record, wheel in store.whole_entries(home.parent):
        version = name_and_version(wheel)[1].partition("+")[0]
        is_old = record.format == 1 and version == (package.version or version).partition("+")[0]
        changed = differences(record.values, current.values(record.reads))
        if (is_old or wheel.parents[1] == home) and names.PROCESSOR not in changed:
            options.append((changed, record, wheel))
    if not options:
        return None
    changed, record, wheel = min(options, key=lambda one: len(one[0]))
    reads = set(record.reads)
    if record.format == 1:  # It does not say what its build has read.
        reads |= observed.whole_folder(current.places, package, reads)
    theirs = [name for name in names.of_kind("", changed) if name in record.values]
    record = replace(record, reads=sorted(reads), values=current.values(reads), format=store.FORMAT)
    store.keep(home, record, wheel)
    return record, store.place(home, record) / wheel.name, theirs
