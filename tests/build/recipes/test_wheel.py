import base64
import csv
import hashlib
import os
import platform
import shutil
import zipfile
from importlib.metadata import PathDistribution

from packaging.utils import parse_wheel_filename

from toolpin.build import wheel_file
from toolpin.build.recipes.package import write_wheel

CONTENTS = {"__init__.py": b"", "k/libk.so": b"\x7fELF", 'k/a, "b".py': b"x = 1\n"}


def test_the_wheel_is_for_any_python_on_this_platform_and_needs_only_torch(tmp_path):
    path = write_wheel(CONTENTS, tmp_path / "new" / "dist")
    name, version, _, tags = parse_wheel_filename(path.name)
    assert name == "toolpin-kernels"
    assert [str(tag) for tag in tags] == [f"py3-none-linux_{platform.machine()}"]
    info = PathDistribution(zipfile.Path(path, f"toolpin_kernels-{version}.dist-info/"))
    assert info.requires == ["torch>=2.0"]


def test_the_record_lists_every_file_with_its_hash(tmp_path):
    with zipfile.ZipFile(write_wheel(CONTENTS, tmp_path)) as archive:
        *names, record = archive.namelist()
        *rows, last = csv.reader(archive.read(record).decode().splitlines())
        assert [row[0] for row in rows] == names
        assert last == [record, "", ""]
        for name, digest, size in rows:
            data = archive.read(name)
            recorded = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
            assert (recorded, int(size)) == (hashlib.sha256(data).digest(), len(data))


def test_the_order_of_the_files_does_not_change_the_bytes(tmp_path):
    first = write_wheel(CONTENTS, tmp_path / "a")
    second = write_wheel(dict(reversed(CONTENTS.items())), tmp_path / "b")
    assert first.read_bytes() == second.read_bytes()


def test_an_unpacked_wheel_is_packed_with_its_modes_and_a_new_record(tmp_path):
    first = write_wheel(CONTENTS, tmp_path)
    shutil.unpack_archive(first, root := tmp_path / "unpacked", "zip")
    (root / "tool").write_text("#!/bin/sh\n")
    (root / "tool").chmod(0o700)
    wheel_file.pack(root, first)
    os.utime(root / "tool", (1, 1))
    wheel_file.pack(root, second := tmp_path / "again.whl")
    assert first.read_bytes() == second.read_bytes()
    with zipfile.ZipFile(first) as archive:
        [record] = (name for name in archive.namelist() if name.endswith("/RECORD"))
        assert b"\ntool,sha256=" in b"\n" + archive.read(record)
        assert archive.getinfo("tool").external_attr >> 16 & 0o777 == 0o755
