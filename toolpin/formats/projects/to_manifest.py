"""Writing what `init --from` has read into the manifest, and saying what became of it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from toolpin import console
from toolpin.formats.projects import Adopted
from toolpin.manifest import dependencies, tool_table
from toolpin.manifest.draft import Draft
from toolpin.manifest.model import CONDA, DEFAULT, Manifest
from toolpin.manifest.specs import Entry, conda_entry, pypi_entry
from toolpin.toolchain.markers import marker_values
from toolpin.toolchain.request import Request
from toolpin.toolchain.versions import major, minor, shown

_MARKER = "env-markers"


def carry_over(manifest: Draft, environment: str, adopted: Adopted, cpu: bool) -> None:
    """Write everything but the lines with markers, which wait until the Python is chosen."""
    for became, lines in _grouped(adopted.mapped):
        console.say(f"Mapped {lines} to {became}")
    for why, lines in _grouped(adopted.dropped):
        console.say(f"Dropped {lines}: {why}")
    if cpu and (triton := [text for text in adopted.conda if text.split()[0] == "triton"]):
        console.say("Dropped `triton`: a CPU toolchain has no use for it")
        adopted = replace(adopted, conda=[text for text in adopted.conda if text not in triton])
    manifest.extend([manifest.workspace_key, "channels"], adopted.channels)
    links = [{"url" if "://" in one else "path": one} for one in adopted.find_links]
    present = manifest.table(manifest.pixi, "pypi-options")
    if adopted.index_url and present.get("index-url", adopted.index_url) != adopted.index_url:
        console.say(f"Dropped the index `{adopted.index_url}`: the manifest names its own")
    elif adopted.index_url:
        manifest.update(["pypi-options"], {"index-url": adopted.index_url})
    lists: dict[str, list[Any]] = {
        "extra-index-urls": adopted.extra_index_urls,
        "find-links": links,
    }
    for key, items in lists.items():
        if new := [item for item in items if item not in present.get(key, [])]:
            manifest.update(["pypi-options"], {key: [*present.get(key, []), *new]})
    plain = [entry for _, entry in _pypi(manifest, adopted) if not _marker(entry)]
    _add(manifest, environment, adopted, [*map(conda_entry, adopted.conda), *plain])


def carry_over_marked(manifest: Draft, environment: str, adopted: Adopted) -> None:
    """Write the lines whose markers apply to the chosen Python: pixi takes one for a package."""
    platform = tool_table.request(manifest, environment).platform[0]
    pins = manifest.dependencies(tool_table.feature_name(environment), platform)
    python = minor(pins["python"])
    target = marker_values(platform, python)
    applying = []
    for text, entry in _pypi(manifest, adopted):
        if marker := _marker(entry):
            if Marker(marker).evaluate(target):
                applying.append(entry)
            else:
                console.say(f"Dropped `{text}`: it is not for Python {python} on {platform}")
    _add(manifest, environment, adopted, applying)


def nearby_cuda(request: Request) -> Iterator[Request]:
    """A file names the CUDA of PyTorch's own wheels, which conda-forge may have no build for."""
    if request.cuda:
        wanted = shown(request.cuda)
        if major(wanted):
            yield replace(request, cuda=f"{major(wanted)}.*")
        yield request.without("cuda")


def _pypi(manifest: Manifest, adopted: Adopted) -> Iterator[tuple[str, Entry]]:
    return ((text, pypi_entry(text, manifest.root, manifest.root)) for text in adopted.pypi)


def _marker(entry: Entry) -> str | None:
    return entry.value.get(_MARKER) if isinstance(entry.value, Mapping) else None


def _add(manifest: Draft, environment: str, adopted: Adopted, entries: list[Entry]) -> None:
    from_conda = {"numpy", *(canonicalize_name(conda_entry(text).name) for text in adopted.conda)}
    routed: dict[tuple[str, str], Entry] = {}
    for entry in (dependencies.rerouted(one, from_conda) for one in entries):
        earlier = routed.get((entry.table, entry.name))
        if earlier and isinstance(earlier.value, str) and isinstance(entry.value, str):
            bounds = dict.fromkeys(one for one in (earlier.value, entry.value) if one != "*")
            entry = replace(entry, value=",".join(bounds) or "*")
        routed[entry.table, entry.name] = entry
    # triton exists only for CUDA, so it must not reach a CPU environment that is added later.
    if triton := routed.pop((CONDA, "triton"), None):
        dependencies.add(manifest, environment, [triton])
    alone = None if environment == DEFAULT else environment
    if routed:
        dependencies.add(manifest, alone, list(routed.values()))


def _grouped(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each outcome, with the lines that had it."""
    by_outcome: dict[str, list[str]] = {}
    for said, outcome in pairs:
        by_outcome.setdefault(outcome, []).append(f"`{said}`")
    return ((outcome, ", ".join(lines)) for outcome, lines in by_outcome.items())
