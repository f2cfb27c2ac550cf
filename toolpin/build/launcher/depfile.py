"""The file in which a compiler lists what it has read."""

import os
import re


def prerequisites(depfile: bytes) -> list[str]:
    """The files after the colon of each make rule, as g++ and nvcc write them."""
    lines = os.fsdecode(depfile).replace("\\\n", " ").split("\n")
    listed = " ".join(line.partition(":")[2] for line in lines if not line.endswith(":"))
    words = re.findall(r"(?:\\ |\S)+", listed)
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def linked(depfile: bytes) -> list[str]:
    """The same for the linker, which escapes nothing. It gives each file a rule of its own."""
    lines = os.fsdecode(depfile).split("\n")
    return [line.removesuffix(":") for line in lines if line.endswith(":")]
