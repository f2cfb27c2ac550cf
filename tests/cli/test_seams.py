"""Commands in sequence: what one of them leaves, the next must be able to use."""

import hashlib
import re
import shutil
import subprocess
import tarfile

import pytest
from faults.test_disk import mounted  # noqa: F401
from support.server import serve

from toolpin import console, credentials
from toolpin.errors import ToolpinError
from toolpin.install import pypi_files
from toolpin.lockfile.model import Lock
from toolpin.manifest.draft import new_manifest
from toolpin.pixi import name_map, scratch_workspace
from toolpin.verify import caches

NVCC = ".pixi/envs/default/bin/nvcc"
WRONG_MD5, WRONG_SHA256 = f"  md5: {'ab' * 16}\n", f"  sha256: {'ab' * 32}\n"


def rehashed(text, package, lines):
    """The lock `text` with `lines` for the two hashes of `package`; `{md5}` is its own."""
    entry = rf"(/{package}-\d[^\n]*\n(?:  [^\n]*\n)*?)  sha256: \w+\n  md5: (\w+)\n"
    text, count = re.subn(entry, lambda found: found[1] + lines.format(md5=found[2]), text)
    assert count == 1
    return text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss@example.org/a", "https://***@example.org/a"),
        ("https://example.org/t/ab-12345678/c", "https://example.org/t/***/c"),
        (
            "`https://example.org/a.whl?se=1&sig=f0` failed",
            "`https://example.org/a.whl?***` failed",
        ),
        ("git+https://example.org/a?rev=v1#f", "git+https://example.org/a?rev=v1#f"),
        ('["https://example.org","me@example.org"]', '["https://example.org","me@example.org"]'),
    ],
)
def test_a_message_hides_what_an_export_leaves_out(text, shown):
    assert console.printable(text) == shown
    assert (credentials.public(text) == text) == (shown == text)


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


def test_a_repair_that_cannot_download_takes_nothing_out(project, channel):
    with serve(channel.folder) as server:
        project("init", "-c", server.url, "--gpu", "h100")
        project("install")
        shutil.rmtree(project.variables["PIXI_CACHE_DIR"])
        (project.root / NVCC).with_name("g++").unlink()
        server.fault = lambda request: 404
        assert "cannot download `gxx-" in project.refuses("verify", "--repair")
        assert (project.root / NVCC).with_name("gcc").exists()
        server.fault = lambda request: None
        server.requests.clear()
        project("verify", "--repair")
        assert len([path for path in server.requests if "/gxx-" in path]) == 1


def test_a_repair_finishes_where_the_pins_do_not_follow_the_request(workspace):
    workspace("install")
    workspace.edit("[tool.toolpin]", '[tool.toolpin]\ntorch = "2.5"')
    (workspace.root / NVCC).unlink()
    assert "do not follow" in workspace("verify", "--repair").stderr
    assert (workspace.root / NVCC).exists()


def test_an_md5_counts_where_the_lock_has_nothing_better(workspace, tmp_path):
    good = workspace.lock.read_text()
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_MD5))
    assert "locked md5 abab" in workspace.refuses("pack", tmp_path / "env.tar")
    assert "hash mismatch" in workspace.refuses("install")
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", "  md5: {md5}\n"))
    workspace("install")
    # Now that the prefix and the cache have a package of that name.
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_MD5))
    assert "locked md5 abab" in workspace.refuses("install")
    # The cache does not say what SHA-256 it came with.
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_SHA256))
    assert "locked sha256 abab" in workspace.refuses("install")


def test_a_wrong_hash_is_refused_every_time_and_spoils_nothing(workspace):
    workspace("install")
    good = workspace.lock.read_text()
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_SHA256))
    for _ in range(2):
        assert "is not the file that was locked" in workspace.refuses("run", "nvcc")
    assert "forbids downloading cuda-nvcc" in workspace.refuses("install", "--offline")
    workspace.lock.write_text(good)
    workspace("verify")
    shutil.rmtree(workspace.root / ".pixi")
    workspace("install", "--offline")


def test_a_package_without_a_hash_is_named(workspace):
    workspace.lock.write_text(rehashed(workspace.lock.read_text(), "cuda-nvcc", ""))
    assert "no hash to check `cuda-nvcc-12.9.86-h0_0`" in workspace("install").stderr


def test_an_archive_replaces_nothing_that_it_should_hold(workspace):
    (script := workspace.root / "train.py").write_text("mine")
    said = workspace.refuses("pack", "train.py", "--include", "train.py", code=2)
    assert "part of the workspace" in said
    assert script.read_text() == "mine"
    assert "standard output" in workspace.refuses("pack", "-", code=2)


def test_a_local_wheel_is_locked_by_its_path_in_the_workspace(tmp_path):
    root, stage = (
        tmp_path / "project",
        tmp_path / "cache" / scratch_workspace.FOLDER / scratch_workspace.FOLDER,
    )
    for folder in (root / "wheels", stage):
        folder.mkdir(parents=True)
    for wheel in (root / "wheels/a.whl", tmp_path / "b.whl"):
        wheel.touch()
    found = ["../../../project/wheels/a.whl", "../../../b.whl", "../sibling", "./tool"]
    (stage / "pixi.lock").write_text("".join(f"- pypi: {one}\n" for one in found))
    written = scratch_workspace.written_lock(new_manifest(root, []), stage)
    assert written.split()[2::3] == ["./wheels/a.whl", "../b.whl", "../sibling", "./tool"]


def test_a_wheel_from_an_index_with_only_md5s_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXI_CACHE_DIR", str(tmp_path / "cache"))
    (wheel := tmp_path / "a-1-py3-none-any.whl").write_bytes(b"a wheel")

    def obtain(md5):
        url = f"{server.url}/{wheel.name}"
        text = (
            "version: 6\nenvironments:\n  default:\n    channels: []\n    indexes: []\n"
            f"    packages:\n      linux-64:\n      - pypi: {url}\n"
            f"packages:\n- pypi: {url}\n  name: a\n  version: '1'\n  md5: {md5}\n"
        )
        wanted = pypi_files.of(Lock(text, tmp_path).all()[0], tmp_path)
        pypi_files.obtain(new_manifest(tmp_path, []), wanted, offline=False)

    with serve(tmp_path) as server:
        for _ in ("cold", "warm"):
            with pytest.raises(ToolpinError, match="locked md5 abab"):
                obtain("ab" * 16)
            obtain(hashlib.md5(b"a wheel").hexdigest())


def test_a_dropped_wheel_leaves_pixi_no_note_of_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXI_CACHE_DIR", str(tmp_path))
    cache = name_map.wheel_cache("checked")
    notes = [cache / f"wheels-v6/url/0a/{name}/1.0-py3-none-any.rev" for name in ("a", "b")]
    for path in (*notes, cache / "archive-v0/x/a.py"):
        path.parent.mkdir(parents=True)
        path.touch()
    caches.drop_wheels("a", [cache / "archive-v0/x"])
    assert [path for path in cache.rglob("*") if path.is_file()] == notes[1:]


def test_the_memo_notices_a_read_only_mount(workspace, mounted):  # noqa: F811
    ask = ("run", "printenv", "TORCH_EXTENSIONS_DIR")
    assert workspace(*ask).stdout.startswith(str(workspace.root))
    run, _ = mounted('mount --bind "$1" "$1"; mount -o remount,bind,ro "$1"', workspace.root)
    assert run(*ask, cwd=workspace.root).stdout.startswith(workspace.variables["TOOLPIN_CACHE_DIR"])


def test_diff_reads_ranges_as_git_does(workspace):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        subprocess.run(["git", *identity, *words], cwd=workspace.root, check=True)

    def commit(package):
        workspace.lock.write_text(rehashed(good, package, WRONG_SHA256))
        git("commit", "-am", package)

    good = workspace.lock.read_text()
    git("init", "-b", "main")
    git("add", "pixi.lock")
    git("commit", "-m", "start")
    commit("ninja")
    git("checkout", "-b", "mine", "HEAD~1")
    commit("python")
    for span, changed in (("main..", ["ninja", "python"]), ("main...HEAD", ["python"])):
        assert re.findall(r"~ conda +(\S+)", workspace("diff", span).stdout) == changed
