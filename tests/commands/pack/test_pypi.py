"""Packing PyPI packages: wheels, source archives and folders, with a real Python."""

import shutil

import pytest
from install.test_pypi import SETUP, index, workspace  # noqa: F401
from support.index import publish, wheel
from support.server import serve

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("pypi")]


def test_packages_arrive_with_no_index(workspace, index, tmp_path):  # noqa: F811
    (local := workspace.root / "libs" / "mine").mkdir(parents=True)
    (local / "setup.py").write_text(SETUP.format(name="mine"))
    workspace("add", "--pypi", "plain", "compiled", "./libs/mine")
    workspace("pack", out := tmp_path / "env.tar")
    shutil.rmtree(workspace.root)

    index.requests.clear()
    said = workspace("unpack", out, there := tmp_path / "over there", cwd=tmp_path).stderr
    assert said.count("From the cache") == 2
    said = workspace("run", "python", "-c", "import compiled, mine", cwd=there).stdout
    assert said.count("conda, gcc") == 2
    workspace("install", "--locked", cwd=there)
    workspace("verify", cwd=there)
    assert index.requests == []


def test_a_torch_from_pytorchs_index_installs_and_travels(workspace, index, tmp_path):  # noqa: F811
    module = {"torch/__init__.py": "ORIGIN = 'index'\n"}
    torch = wheel("torch", "2.5.1+cu121", tag="cp312-cp312-linux_x86_64", files=module)
    publish(tmp_path / "whl" / "cu121", [torch])
    tools = [wheel(name, "65.0") for name in ("setuptools", "pip", "wheel")]
    publish(tmp_path / "whl" / "simple", [wheel("torch", "2.5.1"), *tools])
    report = ("run", "python", "-c", "import torch; print(torch.ORIGIN)")
    with serve(tmp_path / "whl") as server:
        workspace.edit(index.url, f"{server.url}/simple")
        flags = ("--torch", "2.5.1+cu121", "--torch-from", "pypi", "--torch-index", server.url)
        workspace("init", *flags)
        assert workspace(*report).stdout == "index\n"
        assert "Reinstalling" not in workspace("install").stderr
        workspace("verify")
        exported = workspace("export", "conda-lock").stdout
        assert exported.count("#sha256=") == 1
        workspace("pack", out := tmp_path / "env.tar")
    workspace("unpack", out, there := tmp_path / "there", cwd=tmp_path)
    assert workspace(*report, cwd=there).stdout == "index\n"
    workspace("verify", cwd=there)
