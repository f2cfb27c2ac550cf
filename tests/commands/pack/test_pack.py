"""`pack` and `unpack` on generated channels, with the real pixi."""

import hashlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
from support.channel import Channel, standard_packages
from support.server import serve

pytestmark = pytest.mark.xdist_group("pack")

INDEX = "toolpin-pack.json"
PAD = "conda/left-pad-2.0-h0_0.tar.bz2"
TASKS = '[activation]\nscripts = ["tools/on.sh"]\n\n[tasks]\npad = "left-pad"'


@pytest.fixture(scope="module")
def packed(toolpin, pixi, tmp_path_factory):
    """An archive whose workspace, channel and caches are gone."""
    top, out = tmp_path_factory.mktemp("origin"), tmp_path_factory.mktemp("packed") / "env.tar"
    channel, root = Channel(top / "channel", standard_packages()), top / "project"
    env = {"PIXI_CACHE_DIR": top / "cache", "TOOLPIN_CACHE_DIR": top / "own", "TOOLPIN_PIXI": pixi}
    toolpin("init", root, "-c", channel.url, "--gpu", "h100", cwd=top, env=env)
    toolpin("add", "left-pad", cwd=root, env=env)
    manifest = root / "pixi.toml"
    manifest.write_text(manifest.read_text().replace("[tasks]", TASKS))
    for name in ("tools/on.sh", "recipes/_include/a.h", "src/a.py", "src/.env", "notes.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("export GREETING=hello\n")
    (root / "src/outside").symlink_to(channel.folder / "noarch/repodata.json")
    said = toolpin("pack", out, "--include", "src", cwd=root, env=env).stderr
    assert "`src/.env`" in said
    assert "`src/outside`" in said
    assert os.listdir(out.parent) == [out.name]
    shutil.rmtree(top)
    return out


@pytest.fixture
def bare(project, tmp_path):
    """`project` on a machine with an empty home and no pixi."""
    (home := tmp_path / "home").mkdir()
    project.variables = dict.fromkeys([*project.variables, "RATTLER_CACHE_DIR"], "")
    project.variables |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
    project.home = home
    return project


def contents(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def rewritten(source, target, changes=None, extra=None, **entries):
    """A copy whose index agrees with its changed members."""
    members = contents(source) | (changes or {})
    index = json.loads(members.pop(INDEX)) | entries
    index["members"] = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    with tarfile.open(target, "w") as tar:
        for name, data in {INDEX: json.dumps(index).encode(), **members}.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
        if extra:
            tar.addfile(extra)
    return target


def test_the_workspace_works_from_its_folder_alone(bare, packed, tmp_path):
    bare("unpack", packed, ".")
    assert sorted(os.listdir(bare.root)) == [
        *(".pixi", "pixi.lock", "pixi.toml", "recipes", "src", "tools")
    ]
    assert os.listdir(bare.root / "src") == ["a.py"]
    assert bare("run", "printenv", "GREETING").stdout == "hello\n"
    assert bare("run", "pad").stdout == "padded 2.0\n"
    bare("install", "--locked")
    bare("verify")
    moved = bare.root.rename(tmp_path / "moved")
    assert bare("run", "pad", cwd=moved).stdout == "padded 2.0\n"
    assert [path for path in bare.home.rglob("*") if not path.is_dir()] == []


def test_a_path_with_spaces_gets_a_detached_prefix(bare, packed):
    said = bare("unpack", packed, "new folder/it's here").stderr
    assert "compilers do not work" in said
    assert bare("run", "pad", cwd=bare.root / "new folder/it's here").stdout == "padded 2.0\n"


def test_a_folder_with_anything_in_it_is_left_alone(bare, packed):
    (bare.root / "thesis.tex").write_text("mine")
    assert "not an empty folder" in bare.refuses("unpack", packed, ".")
    assert "not an empty folder" in bare.refuses("unpack", packed, "thesis.tex")
    assert [(path.name, path.read_text()) for path in bare.root.iterdir()] == [
        ("thesis.tex", "mine")
    ]


def _cut(source, target):
    with source.open("rb") as file:
        target.write_bytes(file.read(2**20))


def _flipped(source, target):
    data = bytearray(source.read_bytes())
    data[2**20] ^= 1
    target.write_bytes(data)


def _link(kind):
    member = tarfile.TarInfo("workspace/link")
    member.type, member.linkname = kind, "../beside"
    return member


DAMAGE = {
    "cut short": _cut,
    "sha256 that was packed": _flipped,
    "not an archive from": lambda _, target: target.write_text("hello"),
    "does not exist": lambda *_: None,
    "format 2, from a newer toolpin": lambda *paths: rewritten(*paths, format=2),
    "is for linux-ppc64le": lambda *paths: rewritten(*paths, platform="linux-ppc64le"),
    "sha256 that was locked": lambda *paths: rewritten(*paths, {PAD: b"other"}),
    "lead out of": lambda *paths: rewritten(*paths, {"workspace/../../../beside": b""}),
    "could lead out": lambda old, new: rewritten(old, new, {f"{new.parent}/beside": b""}),
    "not a plain file": lambda *paths: rewritten(*paths, extra=_link(tarfile.SYMTYPE)),
    "is not a plain": lambda *paths: rewritten(*paths, extra=_link(tarfile.LNKTYPE)),
    "does not belong": lambda *paths: rewritten(*paths, {"workspace/.pixi/config.toml": b""}),
    "not valid TOML": lambda *paths: rewritten(*paths, {"workspace/pixi.toml": b"["}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_archive_leaves_nothing(bare, packed, tmp_path, message):
    DAMAGE[message](packed, bad := tmp_path / "bad.tar")
    assert message in bare.refuses("unpack", bad, "a/b")
    bad.unlink(missing_ok=True)
    assert sorted(tmp_path.rglob("*")) == [bare.home, bare.root]


@pytest.mark.parametrize("sign", [".toolpin-unpacking/files/.pixi", "pixi.toml"])
def test_the_run_after_a_kill_succeeds(bare, packed, outer_environment, sign):
    command = [sys.executable, "-m", "toolpin", "unpack", packed, bare.root]
    with subprocess.Popen(command, env=outer_environment | bare.variables) as process:
        while process.poll() is None and not (bare.root / sign).exists():
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    bare("unpack", packed, ".")
    assert bare("run", "left-pad").stdout == "padded 2.0\n"
    assert not (bare.root / ".toolpin-unpacking").exists()


def test_space_is_checked_first(packed, tmp_path, monkeypatch):
    from toolpin.commands.pack.unpacking import unpack
    from toolpin.errors import ToolpinError

    nearly_full = shutil.disk_usage(tmp_path)._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(ToolpinError, match="unpacking needs at least"):
        unpack(packed, tmp_path / "new")
    assert os.listdir(tmp_path) == []


def test_a_private_server_leaves_no_credentials_and_may_go(project, channel, tmp_path):
    with serve(channel.folder) as server:
        project("init", "-c", server.url, "--gpu", "h100")
        private = server.url.replace("://", "://me:hunter2@")
        project.edit("[tasks]", f'[pypi-options]\nindex-url = "{private}/simple"\n\n[tasks]')
        project("pack", out := tmp_path / "env.tar")
        assert "forbids downloading" in project.refuses("pack", out, "--offline")
    assert b"hunter2" not in out.read_bytes()
    project("unpack", out, there := tmp_path / "there")
    project("install", "--locked", cwd=there)
    assert project("run", "nvcc", cwd=there).stdout.startswith("nvcc ")


def test_a_failed_pack_keeps_the_old_archive(workspace, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (out := folder / "env.tar").write_text("old")
    text = workspace.lock.read_text()
    digest = text.partition("sha256: ")[2][:64]
    workspace.lock.write_text(text.replace(digest, "ab" * 32))
    assert "not the file that was locked" in workspace.refuses("pack", "--force", out)
    assert [(path, path.read_text()) for path in folder.iterdir()] == [(out, "old")]


def test_what_cannot_travel_is_refused(workspace):
    assert "not in the workspace" in workspace.refuses("pack", "a", "--include", "..", code=2)
    assert "part of the workspace" in workspace.refuses("pack", "pixi.lock", code=2)
    workspace.edit("[tasks]", '[activation]\nscripts = ["../on.sh"]\n[tasks]')
    assert "script `../on.sh` cannot travel" in workspace.refuses("pack", "a")
    workspace.edit("../on.sh", "on.sh")
    Path(workspace.root, "on.sh").write_text("export URL=https://me:hunter2@example.org\n")
    assert "hunter2" not in workspace.refuses("pack", "a")
    Path(workspace.root, "on.sh").write_text("")
    workspace.edit("[tasks]", f'[activation.env]\nHF_TOKEN = "{"x" * 20}"\n[tasks]')
    assert "looks like a credential" in workspace.refuses("pack", "a")


def test_all_environments_travel_on_request(workspace, tmp_path):
    workspace("init", "-e", "old", "--torch", "2.5", "--gpu", "h100")
    said = workspace("pack", "--all", out := tmp_path / "env.tar").stderr
    assert "`default`, `old`" in said
    workspace("unpack", out, there := tmp_path / "there")
    assert workspace("run", "--offline", "-e", "old", "nvcc", cwd=there).stdout == "nvcc 12.6.85\n"


@pytest.mark.e2e
def test_built_kernels_arrive_built(toolpin, cpu_workspace, tmp_path):
    toolpin("build", "cpu_adam", cwd=cpu_workspace)
    toolpin("pack", out := tmp_path / "env.tar", cwd=cpu_workspace)
    try:
        said = toolpin("unpack", out, there := tmp_path / "there", cwd=tmp_path).stderr
        assert "Building" not in said + toolpin("build", "cpu_adam", cwd=there).stderr
        toolpin("run", "python", "-c", "import toolpin_kernels.cpu_adam", cwd=there)
    finally:
        shutil.rmtree(tmp_path)


def test_an_unpacked_workspace_packs_again(workspace, tmp_path):
    task = "echo 'https://example.org/data?id=3'"
    workspace.edit("[tasks]", f'[tasks]\nget = "{task}"')
    (workspace.root / "train.py").touch()
    (link := tmp_path / "link").symlink_to(workspace.root)
    workspace("pack", first := tmp_path / "first.tar", "--include", link / "train.py")
    workspace.variables["TOOLPIN_PIXI"] = ""
    workspace("unpack", first, there := tmp_path / "there")
    assert task in (there / "pixi.toml").read_text()
    workspace("pack", second := tmp_path / "second.tar", "--include", "train.py", cwd=there)
    with tarfile.open(first) as one, tarfile.open(second) as other:
        assert other.getnames() == one.getnames()


def test_an_archive_replaces_nothing_that_it_should_hold(workspace):
    (script := workspace.root / "train.py").write_text("mine")
    said = workspace.refuses("pack", "train.py", "--include", "train.py", code=2)
    assert "part of the workspace" in said
    assert script.read_text() == "mine"
    assert "standard output" in workspace.refuses("pack", "-", code=2)


def test_only_a_pack_is_replaced_unasked(workspace):
    for name in ("a.py", "b.py"):
        (workspace.root / name).write_text("mine")
    assert "is not a pack" in workspace.refuses("pack", "--include", "a.py", "b.py", code=2)
    assert (workspace.root / "b.py").read_text() == "mine"
    workspace("pack", "--force", "b.py")
    workspace("pack", "b.py")
    assert tarfile.is_tarfile(workspace.root / "b.py")
