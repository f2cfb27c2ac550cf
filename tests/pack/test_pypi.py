"""Packing PyPI packages: wheels, source archives and folders, with a real Python."""

import shutil

import pytest
from install.test_pypi import SETUP, index, workspace, world  # noqa: F401

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("pypi")]


def test_packages_arrive_with_no_index(workspace, index, tmp_path):  # noqa: F811
    (local := workspace.root / "libs" / "mine").mkdir(parents=True)
    (local / "setup.py").write_text(SETUP.format(name="mine"))
    workspace("add", "--pypi", "plain", "compiled", "./libs/mine")
    said = workspace("pack", out := tmp_path / "env.tar").stderr
    assert "will build compiled, mine" in said
    shutil.rmtree(workspace.root)

    index.requests.clear()
    workspace("unpack", out, there := tmp_path / "over there", cwd=tmp_path)
    said = workspace("run", "python", "-c", "import compiled, mine", cwd=there).stdout
    assert said.count("conda, gcc") == 2
    workspace("install", "--locked", cwd=there)
    workspace("verify", cwd=there)
    assert index.requests == []
