"""A really full, or really read-only, disk: a mount in a namespace of the test's own."""

import json
import os
import re

import pytest


@pytest.mark.parametrize("free_kb", [0, 8, 24, 60, 700, 1500])
def test_a_full_disk(mounted, server, tmp_path, require_whole, free_kb):
    disk = tmp_path / "disk"
    disk.mkdir()
    run, view = mounted('mount -t tmpfs -o size=8m disk "$1"; mkdir "$1/w" "$1/tmp"', disk)
    seen = view / disk.relative_to("/")
    (seen / "filler").write_bytes(bytes((8192 - free_kb) * 1024))
    homes = {name: str(disk / name) for name in ("PIXI_CACHE_DIR", "TOOLPIN_CACHE_DIR")}
    steps = [["init", "-c", server.url, "--cpu"], ["run", "gcc"]]
    options = {"cwd": disk / "w", "env": homes | {"TMPDIR": str(disk / "tmp")}}

    failed = next(done for done in (run(*step, **options) for step in steps) if done.returncode)
    assert failed.returncode == 1, failed.stderr
    assert failed.stderr.count("error: ") == 1, failed.stderr
    assert re.search(r"hint: free some", failed.stderr), failed.stderr

    (seen / "filler").unlink()
    assert [run(*step, **options).stdout for step in steps][-1] == "gcc 15.2.0\n"
    require_whole(seen / "w")


def test_room_is_checked_before_a_large_download(project, server):
    project("init", "-c", server.url, "--cpu")
    project.lock.write_text(re.sub(r"size: \d+", f"size: {10**15}", project.lock.read_text()))
    server.requests.clear()
    assert re.search(r"needs at least .* GB in .* is free", project.refuses("install"))
    assert server.requests == []


def test_an_installed_workspace_runs_from_a_read_only_folder(mounted, workspace):
    workspace.edit("[tasks]", '[tasks]\nwhich = "nvcc"')
    workspace("install")
    run, _ = mounted('mount --bind "$1" "$1"; mount -o remount,bind,ro "$1"', workspace.root)
    for words in (["nvcc"], ["--locked", "nvcc"], ["which"], ["toolpin", "run", "nvcc"]):
        done = run("run", *words, cwd=workspace.root)
        assert done.stdout == "nvcc 12.9.86\n", done.stderr
    hook = json.loads(run("shell-hook", "--json", cwd=workspace.root).stdout)
    extensions = hook["environment_variables"]["TORCH_EXTENSIONS_DIR"]
    assert os.path.commonpath([extensions, workspace.root]) != str(workspace.root)
    assert run("install", "--locked", cwd=workspace.root).returncode == 0
    homeless = dict.fromkeys(
        ("HOME", "TOOLPIN_CACHE_DIR", "XDG_CACHE_HOME"), f"{workspace.root}/no"
    )
    homeless["TMPDIR"] = str(workspace.root.parent)
    done = run("run", "printenv", "TORCH_EXTENSIONS_DIR", cwd=workspace.root, env=homeless)
    assert done.stdout.startswith(f"{(own := workspace.root.with_name('toolpin-0'))}/"), done.stderr
    assert own.stat().st_mode & 0o777 == 0o700
    assert run("info", cwd=workspace.root).returncode == 0

    workspace.edit("[dependencies]", '[dependencies]\nleft-pad = "*"')
    stale = run("run", "nvcc", cwd=workspace.root)
    assert stale.returncode == 1
    assert "Read-only file system" in stale.stderr
