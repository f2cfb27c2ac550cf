"""Throwaway Python package indexes, for the real uv and the real pixi."""

import hashlib
import io
import tarfile
import zipfile
from dataclasses import dataclass


@dataclass(frozen=True)
class File:
    package: str
    name: str
    data: bytes
    day: str = "2025-01-01"
    python: str = ""


def wheel(name, version, requires=(), *, tag="py3-none-any", files=None, **listing):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Requires-Dist: {one}" for one in requires]
    metadata += [f"Requires-Python: {listing['python']}"] if "python" in listing else []
    members = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": "\n".join(metadata) + "\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
        f"{stem}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in members.items():
            archive.writestr(path, text)
    return File(name, f"{stem}-{tag}.whl", buffer.getvalue(), **listing)


def sdist(name, version, files, **listing):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(data := text.encode())
            archive.addfile(member, io.BytesIO(data))
    return File(name, f"{name}-{version}.tar.gz", buffer.getvalue(), **listing)


def publish(folder, files):
    """Add `files` to the index in `folder`."""
    for file in files:
        (place := folder / file.package).mkdir(parents=True, exist_ok=True)
        (place / file.name).write_bytes(file.data)
        href = f"{file.name.replace('+', '%2B')}#sha256={hashlib.sha256(file.data).hexdigest()}"
        details = f'data-upload-time="{file.day}T12:00:00Z"'
        details += f' data-requires-python="{file.python}"' if file.python else ""
        with (place / "index.html").open("a") as page:
            page.write(f'<a href="{href}" {details}>{file.name}</a>\n')
