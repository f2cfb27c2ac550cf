"""`list`, `tree` and `env`."""

import json

import pytest
from support.index import publish, wheel
from support.server import serve

NO_PIXI = {"TOOLPIN_PIXI": "absent"}


def paths(trees):
    return [[one["name"], *rest] for one in trees for rest in (paths(one["children"]) or [[]])]


def test_list_needs_no_install(workspace):
    packages = json.loads(workspace("list", "--json", env=NO_PIXI).stdout)["packages"]
    by_name = {one["name"]: one for one in packages}
    nvcc = by_name["cuda-nvcc"]
    assert (nvcc["version"], nvcc["kind"], nvcc["requested"]) == ("12.9.86", "conda", True)
    assert nvcc["size"] > 0
    assert not by_name["gxx_impl_linux-64"]["requested"]
    assert len(workspace("list").stdout.splitlines()) == 1 + len(packages)
    assert not (workspace.root / ".pixi/envs").exists()


def test_tree_says_why_a_package_is_there(workspace):
    inverted = json.loads(
        workspace("tree", "-i", "gxx_impl_linux-64", "--json", env=NO_PIXI).stdout
    )
    assert paths(inverted["packages"]) == [
        ["gxx_impl_linux-64", n] for n in ("gxx", "gxx_linux-64")
    ]
    assert workspace("tree", "torch").stdout.splitlines() == [
        "pytorch 2.10.0 (conda, requested)",
        "├── cuda-version 12.9 (conda, requested)",
        "└── python 3.12.7 (conda, requested)",
    ]
    assert "did you mean `ninja`" in workspace.refuses("tree", "ninjas")


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_the_tree_follows_extras_and_crosses_to_conda(with_python, tmp_path):
    needs = ["torch", 'leaf; extra == "x"', 'other; extra == "y"']
    files = [
        wheel("top", "1.0", ["middle[x]"]),
        wheel("middle", "1.0", needs),
        wheel("leaf", "1.0"),
    ]
    publish(tmp_path / "index", files)
    with serve(tmp_path / "index") as index:
        project = with_python(index)
        project("add", "--pypi", "top")
    trees = json.loads(project("tree", "top", "--json").stdout)["packages"]
    assert {tuple(one[:3]) for one in paths(trees)} == {
        ("top", "middle", "leaf"),
        ("top", "middle", "pytorch"),
    }


def test_removing_an_environment_undoes_adding_it(workspace):
    before = workspace.files()
    workspace("init", "-e", "cpu", "--cpu")
    workspace("add", "-e", "cpu", "left-pad")
    workspace("install", "-e", "cpu")
    assert "\ncpu: torch 2.13.0 (CPU)" in workspace("env", "list").stdout
    workspace.manifest.write_text(
        workspace.manifest.read_text() + "\n# Mine.\n[tool.mine]\na = 1\n"
    )
    workspace("env", "remove", "cpu")
    assert workspace.files() == [before[0] + b"\n# Mine.\n[tool.mine]\na = 1\n", before[1]]
    assert not list(workspace.root.glob(".pixi/*/cpu*"))
    assert "no environment `cpu`" in workspace.refuses("env", "remove", "cpu")


def test_what_another_environment_uses_stays(workspace):
    assert "every workspace has" in workspace.refuses("env", "remove", "default")
    workspace("init", "-e", "cpu", "--cpu")
    workspace.edit("[environments]", '[environments]\nlint = ["toolchain-cpu"]')
    assert "`lint` uses the toolchain of `cpu`" in workspace.refuses("env", "remove", "cpu")
    workspace("env", "remove", "lint")
    assert workspace("run", "--locked", "-e", "cpu", "gcc").stdout == "gcc 15.2.0\n"


def test_a_hint_names_the_default_environment_inside_another(workspace):
    workspace("init", "-e", "cpu", "--cpu")
    said = workspace("run", "-e", "cpu", "toolpin", "init").stderr
    assert "`toolpin shell -e default`" in " ".join(said.split())


def test_a_script_for_another_shell_is_passed_over(workspace):
    (workspace.root / "on.fish").write_text("if true; set -x A 1; end\nexit 1\n")
    workspace.edit("[tasks]", '[activation]\nscripts = ["on.fish"]\n[tasks]')
    assert workspace("run", "true").returncode == 0


def test_a_broken_pixi_configuration_is_named(workspace, tmp_path):
    (config := tmp_path / "config.toml").write_text("[mirrors")
    assert str(config) in workspace.refuses("install", env={"PIXI_HOME": str(tmp_path)})
