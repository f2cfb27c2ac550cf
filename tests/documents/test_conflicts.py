"""A lock that git could not merge."""

import subprocess

import pytest
from support.channel import Channel, Package, standard_packages
from support.locks import ROW, as_newer_pixi_saves, locked, stems


@pytest.mark.parametrize(("style", "is_newer"), [("merge", False), ("diff3", True)])
def test_locking_again_keeps_what_both_sides_have(project, tmp_path, style, is_newer):
    others = [Package(name, "1.0") for name in ("ours", "ours2", "both")]
    channel = Channel(tmp_path / "channel", [*standard_packages(), *others])
    project("init", "-c", channel.url, "--gpu", "h100")
    project("add", "both")
    if is_newer:
        as_newer_pixi_saves(project.lock)
    (tmp_path / "base").write_bytes(project.lock.read_bytes())
    project("add", "ours2")
    (tmp_path / "theirs").write_bytes(project.lock.read_bytes())
    project("remove", "ours2")
    project("add", "ours")
    project.edit("[dependencies]", '[dependencies]\nours2 = "*"')
    merge = ["git", "-c", f"merge.conflictStyle={style}", "merge-file", project.lock]
    assert subprocess.run([*merge, tmp_path / "base", tmp_path / "theirs"]).returncode > 0
    channel.add([Package("both", "2.0")])

    for command in ("install", "info", "add left-pad", "lock --check"):
        assert "merge conflict hint: `toolpin lock`" in project.refuses(*command.split())
    project("lock")
    found = stems(locked(project.lock, platform="p1" if is_newer else "linux-64"))
    assert {"both-1.0-h0_0", "ours-1.0-h0_0", "ours2-1.0-h0_0"} <= found
    assert (ROW in project.lock.read_text()) == is_newer
    project("install", "--locked")
