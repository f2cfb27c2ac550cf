"""Making a built wheel independent of the workspace that built it.

conda's compilers write the prefix into each library's search path. Installed elsewhere, the library
would load the first workspace's files for as long as those exist.
"""

import os
import re
import zipfile
from pathlib import Path

from wheel.wheelfile import WheelFile

from toolpin.host import elf


def unpack(wheel: Path, folder: Path) -> list[Path]:
    with zipfile.ZipFile(wheel) as archive:
        members = [one for one in archive.infolist() if not one.is_dir()]
        paths = [Path(archive.extract(member, folder)) for member in members]
    for member, path in zip(members, paths, strict=True):
        path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
    return paths


def pack(folder: Path, wheel: Path) -> None:
    with WheelFile(wheel, "w") as archive:
        archive.write_files(str(folder))


def make_relative(path: Path, root: Path, site: Path, prefix: Path, work: Path) -> bool:
    """Rewrite the search path of a file of the wheel unpacked in `root`. Says if it has changed."""
    library = elf.read_anew(str(path))
    if not library or not library.search_path_at:
        return False
    data = re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", str(path.relative_to(root)))
    scheme, name = data.groups() if data else ("", str(path.relative_to(root)))
    origin = ({"scripts": prefix / "bin", "data": prefix}.get(scheme, site) / name).parent
    old, kept = ":".join(library.runpath or library.rpath), []
    for entry in old.split(":"):
        if not (folder := Path(os.path.normpath(entry))).is_relative_to(prefix):
            kept.append(entry)
        elif not folder.is_relative_to(work):
            kept.append(f"$ORIGIN/{os.path.relpath(folder, origin)}")
    # The linker may have let a short name share the end of this string, so that stays.
    room, kept = (
        len(os.fsencode(old)) - len(os.fsencode(os.path.basename(old))),
        [*dict.fromkeys(kept)],
    )
    if ":".join(kept) == old:
        return False
    while kept and len(os.fsencode(":".join(kept))) >= room:
        kept.pop()
    with path.open("r+b") as file:
        file.seek(library.search_path_at)
        file.write(os.fsencode(":".join(kept)).ljust(room, b"\0"))
    return True
