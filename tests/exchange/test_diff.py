"""`toolpin diff`."""

import json
import re
import shutil
import subprocess

from support.locks import WRONG_SHA256, locked, rehashed


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def changes(workspace, *arguments, **options):
    return json.loads(workspace("diff", "--json", *arguments, **options).stdout)["changes"]


def test_revisions_files_and_folders_give_the_same_answer(workspace, tmp_path):
    git(tmp_path, "init", "--initial-branch=main")
    git(tmp_path, "commit", "--allow-empty", "-m", "Start")
    git(tmp_path, "add", "project/pixi.lock")
    git(tmp_path, "commit", "-m", "Lock")
    shutil.copytree(workspace.root, old := tmp_path / "old")
    (tmp_path / "old.yml").write_text(workspace("export", "conda-lock").stdout)
    same = workspace("diff", "--exit-code")
    assert (same.stdout, same.stderr) == ("", "Both contain the same packages\n")

    workspace("init", "--gcc", "13")
    workspace("add", "left-pad")
    rows = [line.split() for line in workspace("diff").stdout.splitlines()]
    assert rows[:2] == [
        ["default", "(linux-64)"],
        ["~", "toolchain", "g++", "14.3.0", "->", "13.3.0"],
    ]
    assert ["+", "conda", "left-pad", "2.0"] in rows
    assert workspace("diff", "--exit-code", check=False).returncode == 1
    expected = changes(workspace, "HEAD")
    git(tmp_path, "commit", "-am", "Change")
    (below := workspace.root / "main").mkdir()
    for pair in (["HEAD~1"], ["HEAD~1..main"], ["main~1:project/pixi.lock", "main:project"], [old]):
        assert changes(workspace, *pair, cwd=below) == expected
    assert changes(workspace, "old.yml", "project", cwd=tmp_path) == expected
    assert changes(workspace, "main") == []

    assert "`HEAD~2` has no lock" in workspace.refuses("diff", "HEAD~2")
    assert "not a file, a folder or a git revision" in workspace.refuses("diff", "mian")
    assert "not a lock" in workspace.refuses("diff", "pixi.toml")
    assert "no environment `gpu`" in workspace.refuses("diff", old, "-e", "gpu")


def test_another_hash_or_url_under_the_same_version_shows(workspace, tmp_path):
    files = locked(workspace.lock)
    ninja, python = (next(url for url in files if f"/{n}-" in url) for n in ("ninja", "python"))
    moved = re.sub(
        r"^.*(?=/linux-64/)", "https://me:hunter2@example.org/t/abcdefgh12/mirror", python
    )
    text = (
        workspace.lock.read_text()
        .replace(files[ninja], "ab" * 32)
        .replace(python.removeprefix("file://"), moved)
    )
    (other := tmp_path / "other.lock").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    found = {one["name"]: (one["old"], one["new"]) for one in changes(workspace, ".", other)}
    assert found == {
        "ninja": (f"1.12.1 sha256:{files[ninja][:12]}", "1.12.1 sha256:abababababab"),
        "python": (
            f"3.12.7 {python}",
            "3.12.7 https://example.org/mirror/linux-64/python-3.12.7-h0_0.tar.bz2",
        ),
    }


def test_a_file_without_environments_is_compared_with_the_one_named(workspace, tmp_path):
    workspace("init", "-e", "cpu", "--cpu")
    (spec := tmp_path / "cpu.txt").write_text(workspace("export", "explicit", "-e", "cpu").stdout)
    assert changes(workspace, spec, "-e", "cpu") == []
    assert changes(workspace, spec, "-e", "default")[0]["old"] == "2.13.0 (CPU)"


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
