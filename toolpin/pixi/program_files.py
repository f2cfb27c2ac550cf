"""The files of pixi itself."""

import re
from pathlib import Path

from toolpin.errors import ToolpinError
from toolpin.host import process
from toolpin.pixi.caches import CARRIED

_LIBRARY = re.compile(r"^\s*(\S+) => (/.*) \(0x", re.MULTILINE)


def files_of(pixi: Path) -> dict[str, Path]:
    """The program, and the libraries that conda's build of it finds in the `lib` beside it."""
    program = pixi.resolve()
    with program.open("rb") as file:
        is_binary = file.read(4) == b"\x7fELF"
    if not is_binary or (program.parent / "trampoline_configuration" / "pixi.json").exists():
        raise ToolpinError(
            f"`{pixi}` only starts a pixi that is elsewhere, so it cannot be packed",
            hint="name the program itself in `TOOLPIN_PIXI`",
        )
    found = {"bin/pixi": program}
    prefix = program.parents[1] if program.parent.name == "bin" else program.parent
    if (prefix / "conda-meta").is_dir() or prefix.parent.match(str(CARRIED)):
        # This is what `ldd` does: the loader lists the libraries and runs nothing.
        listing = process.capture([program, "--version"], env={"LD_TRACE_LOADED_OBJECTS": "1"})
        for name, place in _LIBRARY.findall(listing.stdout.decode(errors="surrogateescape")):
            if (library := Path(place).resolve()).is_relative_to(prefix):
                found[f"lib/{name}"] = library
    return found
