"""Rewriting a compiler's arguments for the target. These functions do no I/O."""

import re
from collections.abc import Sequence
from dataclasses import replace

from toolpin.toolchain.arch import Arch, arch_list, merge_archs

Rewritten = tuple[list[str], list[str]]
"""The arguments, and what was changed, in words."""

_ARCH_OPTIONS = (
    "-gencode",
    "--generate-code",
    "-arch",
    "--gpu-architecture",
    "-code",
    "--gpu-code",
)
_ONE_ARCH = {
    *("-ptx", "--ptx", "-cubin", "--cubin", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir"),
    *("-E", "-M", "-MM"),
}
_NO_LINK = {
    *_ONE_ARCH,
    *("-c", "--compile", "-dc", "--device-c", "-S", "-dlink", "--device-link"),
    *("-lib", "--lib", "-fatbin", "--fatbin"),
}
_NO_OBJECT = ("-E", "-M", "-MM", "-fsyntax-only", "-dryrun", "--dryrun", "-###")
_LTO = {"-dlto", "--dlink-time-opt", "-lto", "--lto"}
_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx|C)").fullmatch
_STANDARD = re.compile(r"((?:^|[\s,='\"])(?:--?std[= ])(?:c|gnu)\+\+)(\w\w)\b")
_YEARS = {"98": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}
FOR_HOST = ("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xlinker")


def sources(arguments: Sequence[str]) -> list[str]:
    return [one for one in arguments if _SOURCE(one)]


def links(arguments: Sequence[str]) -> bool:
    """Whether this call makes a program or a shared library."""
    has_input = sources(arguments) or "-" in arguments or _has_objects(arguments)
    return bool(has_input) and _NO_LINK.isdisjoint(arguments)


def makes_one_object(arguments: Sequence[str]) -> bool:
    is_compile = {"-c", "--compile", "-dc", "--device-c"} & set(arguments)
    is_other = any(one in _NO_OBJECT or one.startswith("-Wp,-M") for one in arguments)
    return bool(is_compile) and not is_other and len(sources(arguments)) == 1


def object_of(arguments: Sequence[str]) -> str:
    """The one that they make."""
    named = without(arguments, ("-o", "--output-file"))[1]
    return named[-1] if named else f"{sources(arguments)[0].split('/')[-1].rpartition('.')[0]}.o"


def uses_torch(arguments: Sequence[str]) -> bool:
    return any(re.search(r"torch/(csrc/api/)?include", one) for one in arguments)


def archs(arguments: Sequence[str]) -> tuple[Arch, ...]:
    """Those that nvcc's arguments name."""
    values = " ".join(without(arguments, _ARCH_OPTIONS)[1])
    return merge_archs(map(Arch.parse, re.findall(r"(?:sm|compute|lto)_(\d{2,3}[af]?)", values)))


def is_native(arguments: Sequence[str]) -> bool:
    """Whether the code is for this machine's processor alone."""
    return any(re.search(r"-m(arch|cpu|tune)=native", one) for one in arguments)


def _has_objects(arguments: Sequence[str]) -> bool:
    return any(one.endswith((".o", ".a")) for one in arguments)


def without(arguments: Sequence[str], options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments without these options, and the options' values."""
    rest, values, words = [], [], iter(arguments)
    for word in words:
        name, has_value, value = word.partition("=")
        if name in options:
            values.append(value if has_value else next(words, ""))
        else:
            rest += [word, next(words, "")] if word in FOR_HOST else [word]
    return rest, values


def quicker(is_nvcc: bool) -> list[str]:
    """g++ collects no garbage below 2.5 GiB, which is about all that torch's headers take."""
    return [*["-Xcompiler"] * is_nvcc, "--param=ggc-min-heapsize=2621440"]


def without_threads(arguments: Sequence[str]) -> list[str]:
    rest = without(arguments, ("--threads", "-t"))[0]
    return [one for one in rest if not re.fullmatch(r"-t\d+", one)]


def for_target(arguments: Sequence[str], target: Sequence[Arch]) -> Rewritten:
    """nvcc's arguments, with the target's architectures in place of the package's."""
    rest, values = without(arguments, _ARCH_OPTIONS)
    compiles, names_lto = bool(sources(rest)), any("lto_" in one for one in values)
    # Such a link keeps intermediate code, for the program to finish when it runs.
    is_special = _ONE_ARCH & set(rest) or (names_lto and not compiles)
    if not target or is_special or not (values or compiles or _has_objects(rest)):
        return list(arguments), []
    asked = archs(arguments)
    chosen = _chosen(asked, target)
    changes = []
    if (names := [one.name for one in chosen]) != [one.name for one in asked]:
        theirs = arch_list(asked) or " ".join(values) or "nvcc's default"
        changes.append(f"compiled for {';'.join(names)} in place of {theirs}")
    if not any(one.runs_on(gpu) for one in chosen for gpu in target):
        changes.append(f"compiled a file only for {arch_list(chosen)}, which the target cannot run")
    if _asks_for_ptx(arguments) and not any(one.ptx for one in chosen):
        changes.append("left out the PTX that it asks for; a target that ends in `+PTX` keeps it")
    if compiles and (names_lto or _LTO & set(rest)):
        rest, lost = _with_lto(rest, chosen)
        return rest, changes + lost
    return [*rest, *(flag for one in chosen for flag in one.gencode)], changes


def _asks_for_ptx(arguments: Sequence[str]) -> bool:
    """Whether they name PTX as code to keep. A plain `-arch=sm_90` only implies it."""
    lists = without(arguments, ("-gencode", "--generate-code"))[1]
    codes = without(arguments, ("-code", "--gpu-code"))[1]
    codes = codes or without(arguments, ("-arch", "--gpu-architecture"))[1]
    return "compute_" in " ".join([*codes, *(re.sub(r"arch=\w+", "", one) for one in lists)])


def _with_lto(rest: list[str], chosen: Sequence[Arch]) -> Rewritten:
    """nvcc compiles with `-dlto` only for one `-arch`. For a list, it takes `code=lto_NN`."""
    numbers = [one.name.replace(".", "") for one in chosen]
    has_flag, changes = not _LTO.isdisjoint(rest), []
    if has_flag and links(rest):
        if len(chosen) == 1:
            return [*rest, f"-arch=sm_{numbers[0]}"], []
        changes.append("linked without `-dlto`, which nvcc has for only one architecture here")
    rest = [one for one in rest if one not in _LTO] + ["-rdc=true"] * has_flag
    # Native code too, so that a link without `-dlto` works.
    rest += (flag for one in chosen for flag in one.gencode)
    return [*rest, *(f"-gencode=arch=compute_{one},code=lto_{one}" for one in numbers)], changes


def _chosen(asked: Sequence[Arch], target: Sequence[Arch]) -> tuple[Arch, ...]:
    """A file that names `sm_90a` uses instructions that plain `sm_90` lacks."""
    special = [one for one in asked if one.variant]
    is_special_only = bool(special) and len(special) == len(asked)
    chosen = []
    for gpu in target:
        if own := [one for one in special if one.runs_on(gpu)]:
            chosen.append(own[-1])
            # Such PTX runs on no later GPU, so the plain kind goes beside it.
            chosen += [replace(gpu, variant="")] if gpu.ptx and not is_special_only else []
        elif not is_special_only:
            chosen.append(gpu)
    # No target can run this file, but the package still links against it.
    return merge_archs(chosen or special[:1])


def with_standard(arguments: Sequence[str], oldest: int) -> Rewritten:
    """The arguments, with any C++ standard before `oldest` lifted to it if they use torch."""
    if not uses_torch(arguments):
        return list(arguments), []
    changes = []

    def lifted(found: re.Match[str]) -> str:
        year = _YEARS.get(found[2]) or (int(found[2]) if found[2].isdigit() else oldest)
        if year >= oldest:
            return found[0]
        changes.append(f"compiled as C++{oldest} in place of C++{found[2]}, which torch rejects")
        return f"{found[1]}{oldest}"

    joined, words = [], iter(arguments)
    for word in words:
        joined.append(f"-std={next(words, '')}" if word in ("-std", "--std") else word)
    return [_STANDARD.sub(lifted, word) for word in joined], changes
