"""`toolpin verify`, with the real pixi on a served channel and a served index."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from support.channel import Channel, Package, standard_packages
from support.server import serve

from toolpin import files
from toolpin.install.verify import comparison, hashing
from toolpin.toolchain.sources.conda import CUDA_EXTRAS, TOOL_EXTRAS
from toolpin.workspace.model import Workspace

pytestmark = pytest.mark.xdist_group("verify")

SITE = "lib/python3.12/site-packages"
PLACEHOLDER = "/build" + "_placehold" * 25
TOOLS = {
    "bin/tool": "#!/bin/sh\necho tool\n",
    "bin/alias": "-> tool",
    "bin/script": f"#!{PLACEHOLDER}/bin/tool\necho {PLACEHOLDER}\n",
    "lib/tool.so": f"\0{PLACEHOLDER}/lib\0end",
    "share/tool/a.txt": "first\n",
    "share/both.txt": "from tools\n",
}
TORCH = {f"{SITE}/torch/{n}.py": "conda\n" for n in "abc"} | {
    f"{SITE}/torch-2.13.0.dist-info/METADATA": "Name: torch\nVersion: 2.13.0\n",
    f"{SITE}/torch-2.13.0.dist-info/INSTALLER": "conda",
}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def archive(index, contents):
    """Unlike the standard channel's, it has modes, links and files that name the prefix."""
    paths = []
    for path, text in contents.items():
        paths.append(entry := {"_path": path, "path_type": "softlink"})
        if not text.startswith("-> "):
            entry |= {"path_type": "hardlink", "sha256": sha256(text), "size_in_bytes": len(text)}
        if PLACEHOLDER in text:
            mode = "binary" if "\0" in text else "text"
            entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": mode}
    info = {"index": index, "paths": {"paths": paths, "paths_version": 1}}
    members = {f"info/{name}.json": json.dumps(data) for name, data in info.items()} | contents
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:bz2") as tar:
        for path, text in members.items():
            member = tarfile.TarInfo(path)
            member.mode = 0o755 if path.startswith("bin/") else 0o644
            if text.startswith("-> "):
                member.type, member.linkname = tarfile.SYMTYPE, text[3:]
            else:
                member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def record_line(path, text):
    digest = base64.urlsafe_b64encode(bytes.fromhex(sha256(text))).decode().rstrip("=")
    return f"{path},sha256={digest},{len(text)}\n"


def distribution(name, version, contents):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = {f"{info}/METADATA": metadata, **contents}
    record = "".join(record_line(*one) for one in contents.items()) + f"{info}/RECORD,,\n"
    return contents | {f"{info}/RECORD": record}


def write(folder, contents):
    for path, text in contents.items():
        files.write(folder / path, text)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    packages = standard_packages()
    for package in packages:
        if package.name == "pytorch":
            package.files = TORCH
    packages += [
        Package("tools", "1.0", files=TOOLS),
        Package("rival", "1.0", files={"share/both.txt": "from rival\n"}),
    ]
    folder = tmp_path_factory.mktemp("served")
    with mock.patch("support.channel._archive", archive):
        Channel(folder, packages)
    with serve(folder) as server:
        yield server


def equip(project):
    def report(*flags, code=1):
        result = project("verify", "--json", *flags, check=False)
        assert result.returncode == code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return json.loads(result.stdout)

    project.report, project.prefix = report, project.root / ".pixi" / "envs" / "default"
    project.cache = Path(project.variables["PIXI_CACHE_DIR"])
    return project


@pytest.fixture
def installed(project, server, tmp_path_factory):
    if not (locked := tmp_path_factory.getbasetemp() / "verify-locked").exists():
        project("init", locked, "--channel", server.url, "--cpu")
        project("add", "tools", "rival", "left-pad", cwd=locked)
    shutil.copytree(locked, project.root, dirs_exist_ok=True)
    project("install")
    server.requests.clear()
    server.fault = lambda request: None
    return equip(project)


def states(problems):
    return {file["path"]: file["state"] for one in problems for file in one["files"]}


def kinds(problems):
    return {(one["kind"], one["source"], one["package"]) for one in problems}


def snapshot(*folders):
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {path: path.lstat().st_ctime_ns for path in paths}


def edit_unseen(path, old, new):
    """In place, so that it reaches the cache, and with the size and the time that it had."""
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def downloaded(server):
    return sorted(Path(path).name for path in server.requests)


def test_a_pristine_environment_is_clean_and_left_alone(installed, server):
    own = ["var/toolpin/kernels/a.o", f"{SITE}/torch/__pycache__/a.cpython-312.pyc"]
    own += [f"{SITE}/toolpin_kernels/{name}" for name in (".key", "a/lib.so")]
    write(installed.prefix, dict.fromkeys(own, "x"))
    for is_stamped in (True, False):
        if not is_stamped:
            shutil.rmtree(installed.root / ".pixi" / "toolpin")
        before = snapshot(installed.root, installed.cache)
        result = installed("verify")
        assert result.stdout == ""
        assert "`default` matches the lock" in result.stderr
        assert snapshot(installed.root, installed.cache) == before
    assert server.requests == []


def test_damage_is_found_and_mended_in_prefix_and_cache(installed, server):
    prefix = installed.prefix
    edit_unseen(prefix / "share/tool/a.txt", "first", "worst")
    (prefix / "bin/tool").chmod(0o644)
    (prefix / "bin/left-pad").unlink()
    files.link(prefix / "bin/alias", "script")
    (prefix / "lib/tool.so").unlink()
    os.mkfifo(prefix / "lib/tool.so")
    odd = os.fsdecode(b"share/new/\xff\x1b[2J\n.txt")
    write(prefix, {odd: "x", "share/both.txt": "neither", f"{SITE}/evil.pth": "import os"})
    found = installed.report()
    assert not found["ok"]
    assert states(found["problems"]) == {
        "share/tool/a.txt": "edited",
        "share/both.txt": "edited",
        "lib/tool.so": "edited",
        "bin/tool": "not executable",
        "bin/left-pad": "missing",
        "bin/alias": "relinked",
        odd: "extra",
        f"{SITE}/evil.pth": "extra",
    }
    assert "`toolpin verify --repair`" in installed.refuses("verify")

    before = snapshot(prefix)
    assert "forbids downloading tools-1.0" in installed.refuses("verify", "--repair", "--offline")
    assert server.requests == []
    server.fault = lambda request: 404
    assert "cannot download `tools-1.0" in installed.refuses("verify", "--repair")
    assert snapshot(prefix) == before

    server.fault = lambda request: None
    server.requests.clear()
    said = installed("verify", "--repair").stdout
    assert f"removed: 2 files in no package\n  extra: {SITE}/evil.pth\n" in said
    assert "\x1b" not in said
    assert downloaded(server) == ["tools-1.0-h0_0.tar.bz2"]
    assert not (prefix / "share/new").exists()
    shutil.rmtree(installed.root / ".pixi")
    assert installed("run", "--offline", "tool").stdout == "tool\n"
    assert (prefix / "share/tool/a.txt").read_text() == "first\n"


def test_the_cache_gives_away_a_record_that_was_edited_to_match(installed):
    record = installed.prefix / "conda-meta/tools-1.0-h0_0.json"
    text = record.read_text()
    for name in ("share/tool/a.txt", "bin/script"):
        old = (installed.prefix / name).read_text()
        files.write(installed.prefix / name, new := f"{old}more\n")
        text = text.replace(sha256(old), sha256(new))
    record.write_text(text)
    found = installed.report("--repair", "--offline", code=0)
    assert states(found["repaired"]) == {"share/tool/a.txt": "edited", "bin/script": "edited"}


def test_a_damaged_cache_is_mended_behind_a_sound_prefix(installed):
    files.write(cached := installed.cache / "pkgs/tools-1.0-h0_0/share/tool/a.txt", "worst\n")
    assert kinds(installed.report("--repair", code=0)["repaired"]) == {("cache", "conda", "tools")}
    assert cached.read_text() == "first\n"


def test_packages_that_are_not_the_locked_ones(installed):
    meta = installed.prefix / "conda-meta"
    (meta / "left-pad-2.0-h0_0.json").rename(meta / "left-pad-1.0-h0_0.json")
    rehashed = json.loads((meta / "tools-1.0-h0_0.json").read_text()) | {"sha256": "0" * 64}
    (meta / "tools-1.0-h0_0.json").write_text(json.dumps(rehashed))
    (meta / "ninja-1.12.1-h0_0.json").unlink()
    (meta / "broken-1-0.json").write_text("[")
    (installed.prefix / "bin/gcc").chmod(0o644)
    found = installed.report("--repair", "--offline", code=0)
    assert kinds(found["repaired"]) == {
        ("different", "conda", "left-pad"),
        ("different", "conda", "tools"),
        ("missing", "conda", "ninja"),
        ("extra", "conda", "broken"),
        ("damaged", "conda", "gxx"),
    }


@pytest.mark.parametrize("version", ["2.13.0", "2.99.0"])
def test_a_stray_torch_is_one_problem(installed, tmp_path, version):
    (outside := tmp_path / "outside.txt").write_text("mine")
    for path in TORCH:
        (installed.prefix / path).unlink()
    (installed.prefix / SITE / "torch-2.13.0.dist-info").rmdir()
    contents = {f"torch/{name}.py": "pip\n" for name in ("a", *range(50))}
    contents |= {f"torch-{version}.dist-info/INSTALLER": "pip\n", "../../../bin/torchrun": ""}
    contents[os.path.relpath(outside, installed.prefix / SITE)] = "mine"
    write(installed.prefix / SITE, distribution("torch", version, contents))
    [problem] = installed.report("--repair", "--offline", code=0)["repaired"]
    assert kinds([problem]) == {("extra", "pypi", "torch")}
    assert "pip installed it; it took the place of conda's `pytorch`" in problem["detail"]
    assert (installed.prefix / SITE / "torch/a.py").read_text() == "conda\n"
    assert outside.read_text() == "mine"


def test_repair_follows_no_link_out_of_the_prefix(installed, tmp_path):
    (installed.prefix / "share/tool").rename(outside := tmp_path / "outside")
    (installed.prefix / "share/tool").symlink_to(outside)
    before = {path: path.read_text() for path in outside.iterdir()}
    found = installed.report("--repair", code=0)
    assert states(found["repaired"]) == {"share/tool": "extra", "share/tool/a.txt": "missing"}
    assert {path: path.read_text() for path in outside.iterdir()} == before


def test_repairing_a_copy_leaves_the_original_alone(installed, tmp_path):
    copy = shutil.copytree(installed.root, tmp_path / "copy", symlinks=True)
    write(installed.prefix, {"notes.txt": "mine"})
    assert "it was installed at" in installed("verify", cwd=copy, check=False).stdout
    installed("verify", "--repair", cwd=copy)
    assert (installed.prefix / "notes.txt").exists()


def test_a_killed_repair_is_not_taken_as_installed(installed, outer_environment):
    (installed.prefix / "bin/tool").unlink()
    for number in range(3000):  # Removing these gives the kill time to land.
        (installed.prefix / f"bin/stray{number}").touch()
    note = installed.prefix / "conda-meta/.toolpin-unfinished-v1"
    command = [sys.executable, "-m", "toolpin", "verify", "--repair"]
    variables = outer_environment | installed.variables
    with subprocess.Popen(command, cwd=installed.root, env=variables) as process:
        while process.poll() is None and not note.exists():
            time.sleep(0.002)
        process.kill()
    assert installed("run", "tool").stdout == "tool\n"
    assert installed.report(code=0)["ok"]


def test_what_cannot_be_verified(workspace):
    assert "is not installed" in workspace("verify", check=False).stdout
    assert not (workspace.root / ".pixi" / "envs").exists()
    assert "nope" in workspace("verify", "-e", "nope", check=False).stderr
    workspace.lock.unlink()
    assert "pixi.lock` is missing" in workspace.refuses("verify", "--repair")


def unpacked_by_verify(project):
    """The members of stored wheels that a comparison reads."""
    opening = mock.patch.object(
        zipfile.ZipFile, "open", autospec=True, side_effect=zipfile.ZipFile.open
    )
    with mock.patch.dict(os.environ, project.variables), opening as opened:
        workspace = Workspace.at(project.root)
        comparison.Comparison(workspace, workspace.locked(None), project.prefix, hashing.Judge())
    return {getattr(call.args[1], "filename", call.args[1]) for call in opened.call_args_list}


@pytest.mark.e2e
def test_pypi_packages(project, tmp_path):
    contents = {
        "plain.py": "def main():\n    print('first')\n",
        "plain-1.0.data/scripts/old-style": "#!python\nprint(1)\n",
        "plain-1.0.data/headers/plain.h": "",
        "misrecorded.py": "A = 1\n",
        "plain-1.0.data/data/share/both.txt": "from the wheel",
        "plain-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "plain-1.0.dist-info/entry_points.txt": "[console_scripts]\nplain = plain:main\n",
    }
    (index := tmp_path / "index" / "plain").mkdir(parents=True)
    with zipfile.ZipFile(wheel := index / "plain-1.0-py3-none-any.whl", "w") as zipped:
        for path, text in distribution("plain", "1.0", contents).items():
            zipped.writestr(path, "A = 2\n" if path == "misrecorded.py" else text)
    link = f"{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
    (index / "index.html").write_text(f'<a href="{link}">{wheel.name}</a>')
    packages = [one for one in standard_packages() if one.name not in ("python", "setuptools")]
    packages += [Package(name, "1.0") for name in (*CUDA_EXTRAS, *TOOL_EXTRAS)]
    packages += [Package("rival", "1.0", files={"share/both.txt": "from rival\n"})]
    channel = Channel(tmp_path / "channel", packages)
    for name in ("built", "editable"):
        setup = f"import setuptools\nsetuptools.setup(name='{name}', py_modules=['{name}'])"
        write(project.root / name, {"setup.py": setup, f"{name}.py": "A = 1\n"})
    with serve(index.parent) as server:
        project("init", "-c", channel.url, "-c", "conda-forge", "--cpu")
        project("add", "rival")
        options = f'[pypi-options]\nindex-url = "{server.url}"'
        editable = '[pypi-dependencies]\neditable = { path = "editable", editable = true }'
        project.edit("[tasks]", f"{options}\n{editable}\n[tasks]")
        project("add", "--pypi", "plain", "./built")
        project("run", "plain")
        site = equip(project).prefix / SITE
        write(project.root, {"editable/editable.py": "A = 2\n"})
        assert project.report(code=0)["problems"] == []
        assert {"plain.py", "misrecorded.py"} & unpacked_by_verify(project) == {"misrecorded.py"}

        for name, old, new in (("plain", "first", "worst"), ("built", "1", "2")):
            before = record_line(f"{name}.py", (module := site / f"{name}.py").read_text())
            edit_unseen(module, old, new)
            [record] = site.glob(f"{name}-*.dist-info/RECORD")
            assert before in record.read_text()
            after = record_line(module.name, module.read_text())
            files.write(record, record.read_text().replace(before, after))
        server.requests.clear()
        found = project.report("--repair", "--offline", code=0)
        assert states(found["repaired"]) == {f"{SITE}/{n}.py": "edited" for n in ("plain", "built")}
        assert ("cache", "pypi", "plain") in kinds(found["repaired"])
        assert project("run", "plain").stdout == "first\n"
        assert server.requests == []
