"""What an attached environment's launcher adds. What it links must load without toolpin."""

import os
import re

from toolpin.build.launcher import flags
from toolpin.build.launcher.settings import Attached


def completed(prefix: str, attached: Attached, given: list[str], is_nvcc: bool) -> list[str]:
    """The arguments, with the folders to search, and with no trace of the compilers' prefix."""
    for_host = (lambda flag: ["-Xcompiler", flag]) if is_nvcc else (lambda flag: [flag])
    arguments = _without_other_tools(_rejoined(given), attached.hidden)
    if flags.sources(arguments) or "-" in arguments:
        arguments += (word for one in attached.headers for word in ("-isystem", one))
        arguments += for_host(f"-ffile-prefix-map={prefix}=/toolchain")
    if not flags.links(arguments):
        return arguments
    # Also for a program: by the one that it links first, CMake learns which folders need no rpath.
    arguments += (f"-L{one}" for one in attached.last)
    if not {"-shared", "--shared"} & set(arguments):
        return [*arguments, "-Xlinker", "--allow-shlib-undefined"]
    first = [*for_host(f"-specs={attached.specs}"), *(f"-L{one}" for one in attached.first)]
    arguments = _without_search_paths(arguments, prefix)
    return [*first, *arguments, "-Xlinker", "--exclude-libs=libstdc++.a"]


def _rejoined(arguments: list[str]) -> list[str]:
    """torch does not quote its own folder, so a space in the environment's path splits it."""
    joined: list[str] = []
    for word in arguments:
        last = joined[-1] if joined else ""
        is_cut = (
            last.startswith("-L/") and not word.startswith(("-", "@")) and not os.path.exists(word)
        )
        joined[len(joined) - is_cut :] = [f"{last} {word}" if is_cut else word]
    return joined


def _without_other_tools(arguments: list[str], hidden: list[str]) -> list[str]:
    """Without conda Python's own linker, and the folders that have the system's C headers."""
    kept: list[str] = []
    for word in arguments:
        is_hidden = (
            word.removeprefix("-I").removeprefix("-isystem").lstrip("=").rstrip("/") in hidden
        )
        if kept[-1:] in (["-B"], ["-I"], ["-isystem"]) and (
            is_hidden or word.endswith("compiler_compat")
        ):
            kept.pop()
        elif word != "-Wl,--sysroot=/" and not (is_hidden and word.startswith("-")):
            kept.append(word)
    return kept


def _without_search_paths(arguments: list[str], prefix: str) -> list[str]:
    """Without each `-rpath` into `prefix`. One that ends in `:` is CMake's to change later."""
    single = (
        one.replace(",", "\0-Wl,").partition("\0")[2] if one.startswith("-Wl,") else one
        for one in arguments
    )
    text = "\0".join(["", *single, ""])
    option = r"\0(?:-Wl,|-Xlinker[\0=])(?:--?rpath|-R)(?:[,=]|\0-Wl,|\0-Xlinker[\0=]|)"

    def cleaned(found: re.Match[str]) -> str:
        kept = [one for one in found[2].split(":") if not one.startswith(f"{prefix}/")]
        return found[0] if found[2].endswith(":") else found[1] + ":".join(kept) if kept else ""

    return re.sub(rf"({option})([/$][^\0,]*)(?=\0)", cleaned, text).split("\0")[1:-1]
