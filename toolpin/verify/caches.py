"""Finding and mending damage in the caches that prefixes are linked to."""

from pathlib import Path

from rattler import RepoDataRecord

from toolpin.install.tree import is_bytecode
from toolpin.pixi import package_cache, wheel_cache
from toolpin.verify import conda, hashing, wheels
from toolpin.verify.comparison import Comparison
from toolpin.verify.model import Claim


def damaged_conda(comparison: Comparison) -> list[RepoDataRecord]:
    """The locked packages whose cached copy would install something else."""
    names: set[str] = set()
    work: list[tuple[str, Path, Claim, int]] = []
    for name, record in comparison.locked.conda.items():
        if not (folder := package_cache.find(comparison.caches, record)):
            continue
        listed = conda.listing(folder)
        is_ancient = (folder / "info/files").exists() and not (folder / "info/paths.json").exists()
        if listed is None and not is_ancient:
            names.add(name)
        for path, entry in (listed or {}).items():
            is_link = entry["path_type"] == "softlink"
            hashes = frozenset([] if is_link else filter(None, [entry.get("sha256")]))
            if not is_bytecode(path):
                size = 0 if is_link else entry.get("size_in_bytes", 0)
                work.append((name, folder / path, Claim(hashes, is_link), size))
    states = hashing.each(
        "Checking the package cache",
        lambda one: comparison.judge.state(one[1], one[2]),
        work,
        lambda one: one[3],
    )
    names |= {one[0] for one, state in zip(work, states, strict=True) if state}
    for path, state in comparison.faults.items():
        for package, claim in comparison.owners[path]:
            if _is_in_doubt(comparison.tree.prefix / path, claim, state):
                names.add(package.name)
    return [comparison.locked.conda[name] for name in sorted(names)]


def _is_in_doubt(installed: Path, claim: Claim, state: str) -> bool:
    """Whether the cache may be wrong although it agrees with itself."""
    if claim.is_link:  # The cache lists no targets, so only the archive can settle a dispute.
        return len(claim.hashes) > 1
    cached = claim.cached
    return (
        state == "edited" and cached is not None and cached.exists() and cached.samefile(installed)
    )


def damaged_wheels(comparison: Comparison) -> dict[Path, str]:
    """The unpacked copies of locked PyPI packages that differ from their own `RECORD`."""
    return {
        info.parent: name
        for name in comparison.locked.pypi
        for info in wheel_cache.unpacked(comparison.caches, name)
        if not (info / "RECORD").is_file()
        or any(
            comparison.judge.state(info.parent / path, Claim(hashes))
            for path, hashes in wheels.record_hashes((info / "RECORD").read_bytes()).items()
            if hashes and not is_bytecode(path)
        )
    }
