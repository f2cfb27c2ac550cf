"""Recipes that were written for the first release still build, load and are timed."""

import json
import re
import shutil

import pytest
from release.recorded import DATA, assert_keys_kept

pytestmark = pytest.mark.e2e


def upgrade(recipes):
    """The step in `CHANGELOG.md`: `_native` is `native_loader`, and likewise `_extension`."""
    for path in recipes.rglob("*.py"):
        path.write_text(re.sub(r"\b_(native|extension)\b", r"\1_loader", path.read_text()))


@pytest.fixture
def package(cuda_workspace):
    """Where the sample recipes are installed, once they are built."""
    [site] = {one.resolve() for one in cuda_workspace.glob(".pixi/envs/default/lib/py*/site-*")}
    upgrade(shutil.copytree(DATA / "recipes", cuda_workspace / "recipes"))
    yield site / "toolpin_kernels"
    shutil.rmtree(cuda_workspace / "recipes")
    for folder in site.glob("toolpin_kernels*"):
        shutil.rmtree(folder)


def test_the_sample_recipes_work(toolpin, cuda_workspace, package):
    # `every_key` compiles only if each of its keys has its effect, and it brings the other two.
    toolpin("build", "every_key", cwd=cuda_workspace)
    for name in ("blend", "bound"):
        assert_keys_kept(f"build.json of {name}", (package / name / "build.json").read_text())

    line = "bench blend bound every_key --case 4m --case right --case wrong --quick --json"
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    result = toolpin(*line.split(), cwd=cuda_workspace, env=no_gpu, check=False)
    assert result.returncode == 1, result.stderr
    assert_keys_kept("bench", result.stdout)
    report = json.loads(result.stdout)
    assert {row["recipe"] for row in report["results"]} == {"blend", "bound", "every_key"}
    assert [(row["recipe"], row["case"]) for row in report["failures"]] == [
        ("every_key", "wrong/fp32")
    ]
