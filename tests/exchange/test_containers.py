"""The files for Docker and Apptainer. `benchmarks/containers.py` runs their steps."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from support.index import publish, wheel
from support.server import serve
from support.sources import write

from toolpin.exchange.containers.apptainer import definition
from toolpin.exchange.containers.dockerfile import dockerfile
from toolpin.exchange.containers.plan import plan
from toolpin.exchange.github import github_workflow
from toolpin.workspace.model import Workspace

SPEC = "git+https://example.org/toolpin@v1#a='$b"
PYPROJECT = '[project]\nname = "mine"\nversion = "1"\n[build-system]\nrequires = ["setuptools"]\n'


def lint(kind, text):
    if kind == "dockerfile":
        command = ["hadolint", "-"]
    else:
        command = ["shellcheck", "--shell=sh", "--exclude=SC2016", "-"]
        text = text.partition("%post\n")[2].partition("\n%")[0]
        if not shutil.which("shellcheck"):
            pytest.skip("needs shellcheck")
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["dockerfile", "apptainer"])
@pytest.mark.parametrize("spec", [[], ["--toolpin", SPEC], ["--toolpin", "./my wheels/a.whl"]])
def test_the_file_passes_its_linter(workspace, kind, spec):
    (workspace.root / "my wheels").mkdir()
    (workspace.root / "my wheels/a.whl").touch()
    text = workspace("export", kind, *spec).stdout
    assert "toolpin install --locked" in text
    lint(kind, text)


def test_only_the_lock_is_copied_before_the_install(workspace):
    before, _, after = workspace("export", "dockerfile").stdout.partition("toolpin install")
    assert [line.split('"')[1] for line in before.splitlines() if line.startswith("COPY")] == [
        "/files/pixi.lock",
        "/files/pixi.toml",
    ]
    assert 'COPY --from=files ["/files", "./"]' in after
    workspace.edit("[dependencies]", '[dependencies]\nleft-pad = "*"')
    assert "out of date" in workspace.refuses("export", "dockerfile")


OWN = {"recipes/mine/recipe.toml": 'format = 1\nsources = ["a.cpp"]', "recipes/mine/a.cpp": ""}
EVERY = "causal_softmax cpu_adam fused_adam fused_ema_adam hybrid_adam"


@pytest.mark.parametrize(
    ("files", "built"),
    [
        ({}, EVERY),
        ({"train.py": "import torch", "README.md": "toolpin_kernels"}, ""),
        ({"a.py": "", ".gitignore": "old", "old/a.py": "import toolpin_kernels"}, ""),
        ({"src/a.py": "from toolpin_kernels.fused_adam import FusedAdam"}, "fused_adam"),
        ({"a.py": "", "a.yaml": "_target_: toolpin_kernels.cpu_adam.CPUAdam"}, "cpu_adam"),
        ({"a.py": "import_module(f'toolpin_kernels.{name}')"}, EVERY),
        (OWN | {"recipes/mine/__init__.py": "from toolpin_kernels import native_loader"}, "mine"),
        (OWN | {"a.py": "from toolpin_kernels import (\n mine,\n cpu_adam)"}, "cpu_adam mine"),
    ],
)
def test_only_the_kernels_that_the_project_uses_are_built(workspace, files, built):
    opened = Workspace.at(write(workspace.root, files))
    planned = plan(opened, opened.locked(None), None, frozen=True)
    workflow = github_workflow(opened.manifest, planned.locked, None)
    for text in (dockerfile(planned), definition(planned), workflow):
        found = re.findall(r"^[^#\n]*toolpin build --\w+(?: --wheel \S+)?([\w ]*)", text, re.M)
        assert [one.strip() for one in found] == [built] * bool(built)
    assert ("upload-artifact" in workflow) == bool(built)


def test_only_the_projects_own_ops_wait_for_its_code(workspace):
    workspace.manifest.write_text(
        f'{workspace.manifest.read_text()}\n[tool.toolpin.first-use]\nmine = "import ops"\n'
    )
    opened = Workspace.at(write(workspace.root, {"ops.py": "", "my data/a.txt": ""}))
    locked = opened.locked(None)
    more = dict.fromkeys(("deepspeed", "ccache"), locked.conda["ninja"])
    planned = plan(opened, replace(locked, conda=locked.conda | more), None, frozen=True)
    before, _, after = (text := dockerfile(planned)).partition('["/files", "./"]')
    assert re.findall(r"^[^#\n]*toolpin build --frozen (.*) ", before, re.M) == [
        "deepspeed.fused_adam deepspeed.cpu_adam"
    ]
    assert "toolpin build --frozen mine " in after
    lint("dockerfile", text)
    lint("apptainer", definition(planned))


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_a_local_package_is_installed_in_a_later_layer(with_python, tmp_path):
    publish(tmp_path / "index", [wheel("plain", "1.0", files={"plain.py": ""})])
    with serve(tmp_path / "index") as index:
        project = with_python(index)
        (own := project.root / "mine").mkdir()
        (own / "pyproject.toml").write_text(PYPROJECT)
        (own / "mine.py").touch()
        project("add", "--pypi", "plain", "./mine")
        text = project("export", "dockerfile").stdout
        assert text.index("--skip-local") < text.index('"./mine"') < text.index("install --locked")
        lint("dockerfile", text)
        shutil.move(own, tmp_path)
        project("install", "--frozen", "--skip-local")
    shutil.move(tmp_path / "mine", own)
    project("run", "--locked", "--offline", "python", "-c", "import plain, mine")
