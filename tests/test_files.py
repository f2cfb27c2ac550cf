"""Reading and writing files."""

import os

import pytest

from toolpin import files


def test_drafts_differ_within_one_process_id_and_fit_a_long_name(tmp_path):
    path = tmp_path / ("n" * 255)
    assert files.draft_of(path) != files.draft_of(path)
    files.write(path, "text", mode=0o600)
    assert (os.listdir(tmp_path), path.stat().st_mode & 0o777) == ([path.name], 0o600)


@pytest.mark.parametrize("command", [["info"], ["run", "true"], ["lock"], ["add", "left-pad"]])
@pytest.mark.parametrize("name", ["pixi.toml", "pixi.lock"])
def test_a_byte_that_is_not_utf_8_is_refused_and_nothing_is_saved(workspace, name, command):
    path = workspace.root / name
    path.write_bytes("# 你好\n".encode() + "# café\n".encode("latin-1") + path.read_bytes())
    assert f"{name}`, line 2: this is not UTF-8" in workspace.refuses(*command)


def test_a_byte_order_mark_is_removed_only_by_a_command_that_installs(workspace):
    plain = workspace.files()
    for path in (workspace.manifest, workspace.lock):
        path.write_text(path.read_text(), "utf-8-sig")
    marked = workspace.files()
    assert "out of date" not in workspace("info").stderr
    workspace("lock", "--check")
    assert workspace.files() == marked
    workspace("install", "--locked")
    assert workspace.files() == plain


def test_a_mode_is_narrowed_by_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        files.write(tmp_path / "script", "", mode=0o755)
    finally:
        os.umask(before)
    assert (tmp_path / "script").stat().st_mode & 0o777 == 0o700
