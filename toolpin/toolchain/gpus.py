"""From a GPU's name to its architecture."""

import functools
import re

from toolpin.errors import UsageError, did_you_mean
from toolpin.toolchain import facts
from toolpin.toolchain.arch import Arch

_BLACKWELL = ("B200", "RTX 5090")
"""That family has two majors, and code for one does not run on the other."""


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=rtx)(?=pro)|(?<=\d)(?=ada)", " ", name.lower())
    variant = r"(?<=\d)(ti|super|(?<!6000)d|nvl|pcie|sxm\d?)$"
    return [re.sub(variant, "", word) for word in re.findall(r"[a-z0-9]+", spaced)]


@functools.cache
def find_arch(name: str) -> Arch | None:
    """The architecture of the longest known product name inside `name`."""
    known = {"".join(_words(product)): arch for product, arch in facts.gpus().items()}
    words = _words(name)
    if len(words) <= 2 and words and words[0].isdigit():  # `4090`, `1080 Ti`
        words = [f"rtx{words[0]}", f"gtx{words[0]}", *words[1:]]
    runs = ["".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)]
    matches = [run for run in runs + [run.removeprefix("rtx") for run in runs] if run in known]
    return known[max(matches, key=len)] if matches else None


def archs_of(name: str) -> list[Arch]:
    return [*map(arch_of, _BLACKWELL if _words(name) == ["blackwell"] else [name])]


def arch_of(name: str) -> Arch:
    if arch := find_arch(name):
        return arch
    if re.fullmatch(r"(sm|compute)_?\d+[af]?|\d+\.\d[af]?", name.strip().lower()):
        return Arch.parse(name)
    by_capability = "give its compute capability with `--arch`, such as `--arch 9.0`"
    close = did_you_mean(name, list(facts.gpus()))
    raise UsageError(
        f"`{name}` is not a GPU that toolpin knows",
        hint=f"{close} If not, {by_capability}" if close else by_capability,
    )
