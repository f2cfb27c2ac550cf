"""The copy of the workspace leaves no path of its own in the lock."""

import pytest

from toolpin.documents.manifest.model import Manifest
from toolpin.tools.pixi import scratch_workspace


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
    written = scratch_workspace.written_lock(Manifest.new(root), stage, None)
    assert written.split()[2::3] == ["./wheels/a.whl", "../b.whl", "../sibling", "./tool"]


@pytest.mark.parametrize("name", ["./chan", "../chan"])
def test_a_relative_channel_is_locked_at_its_real_place(project, channel, name):
    project.root.rmdir()
    project.root = project.root.with_name("me@site: 1+1")
    project.root.mkdir()
    (project.root / name).symlink_to(channel.folder)
    project.manifest.write_text(f'[workspace]\nname = "w"\nchannels = ["{name}"]\nplatforms = []\n')
    project("init", "--cpu")
    project("add", "left-pad")
    assert "toolpin-stage" not in project.lock.read_text()
    assert project("run", "--locked", "gcc").stdout == "gcc 15.2.0\n"
