"""Making a built wheel independent of the workspace that built it.

conda's compilers write the prefix into each library's search path. Installed elsewhere, the library
would load the first workspace's files for as long as those exist. The path is rewritten in place,
which needs no tool that a lock may lack, so each link leaves room for it.
"""

import os
import re
import zipfile
from pathlib import Path

from toolpin.errors import ToolpinError
from toolpin.system import elf

_ROOM = "/proc/toolpin" + "/_" * 500
"""A folder that cannot exist. Its text in a search path makes room for longer entries."""
LINK_FLAGS = ["-Xlinker", f"-rpath={_ROOM}"]


def unpack(wheel: Path, folder: Path) -> list[Path]:
    with zipfile.ZipFile(wheel) as archive:
        members = [one for one in archive.infolist() if not one.is_dir()]
        paths = [Path(archive.extract(member, folder)) for member in members]
    for member, path in zip(members, paths, strict=True):
        path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
    return paths


def installed_at(member: Path, site: Path, prefix: Path) -> Path:
    data = re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", str(member))
    scheme, name = data.groups() if data else ("", str(member))
    return {"scripts": prefix / "bin", "data": prefix}.get(scheme, site) / name


def make_relative(path: Path, root: Path, site: Path, prefix: Path, work: Path) -> bool:
    """Rewrite the search path of a file of the wheel unpacked in `root`. Says if it has changed."""
    library = elf.read_anew(str(path))
    if not library or not library.search_path_at:
        return False
    name = path.relative_to(root)
    origin = installed_at(name, site, prefix).parent
    old, kept = library.runpath or library.rpath, []
    for entry in old:
        folder = Path(os.path.normpath(entry))
        if entry == _ROOM or folder.is_relative_to(work):  # That is deleted after the build.
            continue
        is_ours = folder.is_relative_to(prefix)
        kept.append(f"$ORIGIN/{os.path.relpath(folder, origin)}" if is_ours else entry)
    if kept == old:
        return False
    # The linker may have let a short name share the end of this string, so that stays.
    room = len(os.fsencode(":".join(old))) - len(os.fsencode(os.path.basename(old[-1])))
    if len(new := os.fsencode(":".join(dict.fromkeys(kept)))) >= room:
        raise ToolpinError(
            f"`{name}` has no room for the search path `{os.fsdecode(new)}`",
            hint="link it with `$CC`, `$CXX` or `nvcc`; with `launcher = false`, add `$LDFLAGS`",
        )
    with path.open("r+b") as file:
        file.seek(library.search_path_at)
        file.write(new.ljust(room, b"\0"))
    return True
