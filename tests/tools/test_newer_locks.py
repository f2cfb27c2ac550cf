"""Locks that a colleague's newer pixi has saved. Their shapes follow pixi's own test data."""

import json
import shutil

import pytest
import yaml
from support.index import publish, wheel
from support.locks import ROW, as_newer_pixi_saves, installed, locked, stems
from support.server import serve

from toolpin.documents.lockfile.model import Lock


@pytest.fixture
def newer(workspace):
    workspace.packages = stems(locked(workspace.lock))
    workspace.prefix = workspace.root / ".pixi/envs/default"
    as_newer_pixi_saves(workspace.lock)
    return workspace


def rows(project):
    lock = yaml.safe_load(project.lock.read_text())
    known = {row["name"]: row.get("virtual-packages", [])[:1] for row in lock["platforms"]}
    return {
        name: {row: known[row] for row in entry["packages"]}
        for name, entry in lock["environments"].items()
    }


@pytest.mark.parametrize("flag", ["--frozen", "--locked"])
def test_it_installs_whole_and_stays_as_it_is(newer, flag):
    newer.edit("[tasks]", '[tasks]\nwhich = "g++"')
    before = newer.files()
    for _ in range(2):
        newer("install", flag)
        assert installed(newer.prefix) == newer.packages
    assert newer("run", flag, "which").stdout == "gcc 14.3.0\n"
    for command in ("lock --check", "lock", "update", "verify", "init"):
        newer(*command.split())
    assert json.loads(newer("info", "--json").stdout)["lock_is_current"] is True
    assert newer.files() == before


def test_a_change_keeps_the_rows_and_follows_the_toolchain(newer):
    newer("add", "left-pad")
    assert ROW in newer.lock.read_text()
    assert newer("run", "--locked", "left-pad").stdout == "padded 2.0\n"
    newer("init", "-e", "cpu", "--cpu")
    newer("init", "-e", "next", "--cuda", "13", "--gpu", "h100")
    assert rows(newer) == {
        "cpu": {"linux-64": ["__unix=0=0"]},
        "default": {"p1": ["__cuda=12.0"]},
        "next": {"p2": ["__cuda=13.0"]},
    }
    newer("init", "--cuda", "13")
    assert rows(newer)["default"] == {"p2": ["__cuda=13.0"]}
    newer("install", "--locked", "-e", "cpu")
    assert not any(name.startswith("cuda") for name in installed(newer.prefix.with_name("cpu")))


def test_it_is_exported_compared_packed_and_recreated(newer, tmp_path):
    assert "cuda-nvcc-12.9.86" in newer("export", "explicit", "--frozen").stdout
    newer("init", there := tmp_path / "there", "--from", newer.lock, "--gpu", "h100")
    assert stems(locked(there / "pixi.lock")) == newer.packages
    newer("diff", "--exit-code", newer.lock, there)
    newer("pack", archive := tmp_path / "env.tar")
    newer("unpack", archive, unpacked := tmp_path / "unpacked")
    assert newer("run", "nvcc", cwd=unpacked).stdout == "nvcc 12.9.86\n"


def test_of_two_rows_for_one_subdir_cudas_counts(newer, tmp_path):
    text = newer.lock.read_text().replace(ROW, f"- name: linux-64\n{ROW}")
    first = text.partition("      p1:\n")[2].partition("\n")[0]
    newer.lock.write_text(text.replace("      p1:\n", f"      linux-64:\n{first}\n      p1:\n"))
    [part] = Lock(newer.lock.read_text(), newer.lock).all()
    assert len(part.conda) == len(newer.packages)
    newer("init", there := tmp_path / "there", "--from", newer.lock, "--gpu", "h100")
    assert stems(locked(there / "pixi.lock")) == newer.packages


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_pypi_packages_and_their_scripts_work(with_python, tmp_path):
    entry = "[console_scripts]\ngreet = greet:main\n"
    files = {"greet.py": "import sys\ndef main(): print(sys.prefix)\n"}
    files["greet-1.0.dist-info/entry_points.txt"] = entry
    publish(tmp_path / "index", [wheel("greet", "1.0", files=files), wheel("plain", "1.0")])
    with serve(tmp_path / "index") as index:
        project = with_python(index)
        as_newer_pixi_saves(project.lock)
        project("add", "--pypi", "greet", "plain")
        assert ROW in project.lock.read_text()
        project("install", "--locked")
        project("remove", "plain")
        project("install", "--locked")
    shutil.rmtree(project.variables["TOOLPIN_CACHE_DIR"])
    prefix = project.root / ".pixi/envs/default"
    assert project("run", "greet").stdout == f"{prefix}\n"
    assert not list(prefix.glob("lib/*/site-packages/plain*"))
    project("verify")
