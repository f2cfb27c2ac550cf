"""`ci github`: the workflow under the real actionlint, and really run."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from support import passing
from support.channel import Channel, Package
from support.doctor import Activated, fetch
from support.passing import passing_to
from support.server import serve
from support.sources import repository, write
from support.workflow import Runner

from toolpin.exchange import own_source

ODD = 'my "gpu": it\'s ${{ github.sha }} `id` #1 <spec> é'
SOURCE = "git+https://example.org/toolpin@0123abc"


@pytest.mark.e2e
def test_the_workflow_is_clean_under_actionlint(workspace, tmp_path):
    tools = fetch(tmp_path / "tools", "actionlint", "shellcheck") / "bin"

    def job(*flags, **options):
        text = workspace("ci", "github", *flags, **options).stdout
        command = [tools / "actionlint", "-shellcheck", tools / "shellcheck", "-"]
        linted = subprocess.run(command, input=text, capture_output=True, text=True, cwd=tmp_path)
        assert (linted.returncode, linted.stdout) == (0, "")
        return next(iter(yaml.safe_load(text)["jobs"].values()))

    write(workspace.root / ODD, {"setup.py": "from setuptools import setup\nsetup(name='a')"})
    parts = job(f"./{ODD}", "--torch", ">=2.10,<2.12", "--cuda", "12.6", "--cuda", "cpu")
    assert len(parts["strategy"]["matrix"]["include"]) == 4
    assert "gpu" not in "".join(step.get("run", "") for step in parts["steps"])

    assert job()["defaults"]["run"]["working-directory"] == "."
    write(workspace.root, {"train.py": "import toolpin_kernels.fused_adam"})
    workspace.edit("[environments]", '[environments]\ngpu = ["toolchain"]')
    workspace("lock")
    (tmp_path / ".git").mkdir()
    inner = workspace.root.rename(tmp_path / ODD)
    odd = job("-e", "gpu", "--toolpin", f"./{ODD}", cwd=inner)
    inert = ODD.replace("${{", "${{ '$' }}{{")
    assert odd["defaults"]["run"]["working-directory"] == inert
    assert {"TOOLPIN_SPEC": f"./{inert}"} in [step.get("env") for step in odd["steps"]]
    scripts = "\n".join(step.get("run", "") for step in odd["steps"])
    assert "${{" not in scripts
    assert scripts.count(" -e gpu") == 6


def test_toolpin_is_never_installed_by_name_or_with_a_login(workspace, outer_environment, tmp_path):
    for spec in ("toolpin", "toolpin==0.1", "", "git+https://me:secret@example.org/toolpin"):
        assert "secret@" not in workspace.refuses("ci", "github", "--toolpin", spec, code=2)
    unset = workspace("ci", "github")
    assert "TOOLPIN_SPEC" in unset.stderr
    runner = Runner(tmp_path / "runner", tmp_path / "saved", outer_environment)
    with pytest.raises(AssertionError, match="TOOLPIN_SPEC: set this repository variable"):
        runner.run(unset.stdout, workspace.root)


@pytest.mark.parametrize(
    ("origin", "spec"),
    [
        ({"url": "https://me:secret@example.org/toolpin"}, SOURCE),
        ({"url": "ssh://git@example.org:22/toolpin"}, SOURCE),
        ({"url": "https://example.org/toolpin", "subdirectory": "a"}, f"{SOURCE}#subdirectory=a"),
        ({"url": "file:///repository/clone"}, None),
        ({"url": "file:///repository/a%20b", "dir_info": {}}, "./a b"),
        ({"url": "file:///repository", "dir_info": {}}, "."),
        ({"url": "file:///elsewhere", "dir_info": {}}, None),
        ({"url": "https://example.org/t.whl?signature=secret", "archive_info": {}}, None),
        (
            {"url": "https://example.org/t.whl", "archive_info": {"hashes": {"sha256": "ab"}}},
            "https://example.org/t.whl#sha256=ab",
        ),
    ],
)
def test_the_source_is_where_this_toolpin_came_from(origin, spec, tmp_path, monkeypatch):
    if not {"dir_info", "archive_info"} & set(origin):
        origin = {**origin, "vcs_info": {"vcs": "git", "commit_id": "0123abc"}}
    (info := tmp_path / "toolpin-0.1.dist-info").mkdir()
    (info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    assert own_source._own_source(Path("/repository")) == spec


def launcher_wheel(folder):
    """For pip to install with no index: its `toolpin` starts the one under test."""
    with zipfile.ZipFile(path := folder / "launcher-1-py3-none-any.whl", "w") as wheel:
        script = zipfile.ZipInfo("launcher-1.data/scripts/toolpin")
        script.external_attr = 0o100755 << 16
        wheel.writestr(script, passing_to(sys.executable, "-m", "toolpin"))
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: launcher\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"launcher-1.dist-info/{name}", text)
    return f"./{path.name}"


@pytest.mark.e2e
def test_after_a_restore_nothing_is_downloaded_or_compiled(
    project, toolpin, pixi, cpu_workspace, outer_environment, tmp_path
):
    real, log = Activated(toolpin, cpu_workspace).prefix, tmp_path / "ninja.log"
    packages = [Package("pixi", "0.69.0", files={"bin/pixi": passing_to(pixi)})]
    packages += passing.packages(real, {"ninja": log})
    path = [one for one in outer_environment["PATH"].split(":") if not Path(one, "pixi").exists()]
    variables = {**outer_environment, "PATH": ":".join(path), "PIP_NO_INDEX": "1"}

    with serve(Channel(tmp_path / "channel", packages).folder) as server:
        (project.root / ".git").mkdir()
        project("init", inner := project.root / "sub folder", "--cpu", "-c", server.url)
        spec = launcher_wheel(project.root)
        workflow = project("ci", "github", "--toolpin", spec, cwd=inner).stdout

        def job(name):
            server.requests.clear()
            log.write_text("")
            runner = Runner(tmp_path / name, tmp_path / "saved", variables)
            [wheel] = runner.run(workflow, project.root).artifacts.glob("*/*.whl")
            return (
                runner,
                wheel.read_bytes(),
                len(re.findall(r"(?m)^\S*/var/toolpin/kernels/", log.read_text())),
            )

        first, wheel, builds = job("first")
        assert "/linux-64/pixi-0.69.0-h0_0.tar.bz2" in server.requests
        assert (builds, len(first.stored)) == (1, 2)
        assert not (first.temp / "toolpin-cache" / "envs").exists()

        second, again, builds = job("elsewhere")
        assert (server.requests, builds, second.stored) == ([], 0, [])
        assert "From the cache: toolpin_kernels.cpu_adam" in second.said["Build the wheel"]
        assert again == wheel

        shutil.rmtree(second.temp.with_name("home"))
        shutil.rmtree(second.temp / "toolpin-envs")
        offline = {**second.variables, "TOOLPIN_OFFLINE": "true"}
        toolpin("install", "--locked", cwd=second.checkout / inner.name, env=offline)


EXTENSION = {
    "setup.py": "from setuptools import Extension, setup\n"
    "setup(name='mine', version='1', py_modules=[], ext_modules=[Extension('mine', ['mine.c'])])",
    "mine.c": '#include <Python.h>\n#include "parts/name.h"\n'
    "static PyModuleDef module = {PyModuleDef_HEAD_INIT, NAME};\n"
    "PyMODINIT_FUNC PyInit_mine(void) { return PyModule_Create(&module); }\n",
}


@pytest.fixture
def cloned(tmp_path):
    """Make a project with an extension and a submodule. A clone has not checked that out."""
    parts = repository(tmp_path / "parts", {"name.h": '#define NAME "mine"\n'})
    spec = launcher_wheel(top := repository(tmp_path / "top", EXTENSION, [parts]))

    def clone():
        user = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        for words in (["add", "."], [*user, "commit", "-m", "lock"], ["clone", ".", "../clone"]):
            subprocess.run(["git", *words], cwd=top, check=True, capture_output=True)
        return tmp_path / "clone"

    return top, spec, clone


def with_warm_caches(runner, pixi, workflow):
    """The steps that restore and trim caches are left out: these are the machine's own."""
    runner.variables |= {"TOOLPIN_PIXI": str(pixi), "HOME": str(Path.home())}
    runner.variables |= {k: v for k, v in os.environ.items() if k.endswith("_CACHE_DIR")}
    data = yaml.safe_load(workflow)
    for job in data["jobs"].values():
        job["steps"] = [one for one in job["steps"] if "cache" not in yaml.safe_dump(one)]
    return yaml.safe_dump(data)


@pytest.mark.e2e
def test_the_projects_own_extension_is_built_tested_and_uploaded(
    toolpin, pixi, cloned, cpu_workspace, outer_environment, tmp_path
):
    top, spec, clone = cloned
    for path in cpu_workspace.glob("pixi.*"):
        shutil.copy(path, top)
    task = "[tasks]\ntest = \"python -Ic 'import mine; print(6 * 7)'\""
    (top / "pixi.toml").write_text((top / "pixi.toml").read_text().replace("[tasks]", task))
    toolpin("add", ".", cwd=top)
    runner = Runner(tmp_path / "runner", tmp_path / "saved", outer_environment)
    workflow = toolpin("ci", "github", "--toolpin", spec, cwd=top).stdout
    runner.run(with_warm_caches(runner, pixi, workflow), clone())
    assert "42" in runner.said["Test"]
    assert [one.name.split("-")[0] for one in runner.artifacts.glob("*/*")] == ["mine"]


@pytest.mark.e2e
def test_the_matrix_ends_in_one_index(
    toolpin, pixi, cloned, wheel_lock, outer_environment, tmp_path
):
    top, spec, clone = cloned
    flags = ["--torch", "2.11", "--python", "3.11", "--python", "3.7", "--toolpin", spec]
    written = toolpin("ci", "github", *flags, cwd=top)
    assert "left out torch 2.11.0, CUDA 13.0, Python 3.7" in written.stderr
    [part] = yaml.safe_load(written.stdout)["jobs"]["build"]["strategy"]["matrix"]["include"]
    first, last = (Runner(tmp_path / n, tmp_path / "saved", outer_environment) for n in "ab")
    last.artifacts, checkout = first.artifacts, clone()
    first.run(with_warm_caches(first, pixi, written.stdout), checkout, "build", **part)
    last.run(with_warm_caches(last, pixi, written.stdout), checkout, "index")
    assert "Installing" not in last.said["Write the index"]
    page = last.artifacts / "index" / "cu130torch2.11" / "mine" / "index.html"
    assert "mine-1+cu130torch2.11" in page.read_text()


def test_an_attached_workspace_is_refused(workspace):
    workspace.edit(
        "format = 2", 'format = 2\nattach = ".venv"\nattached = {torch = "2.10.0", python = "3.12"}'
    )
    assert "`toolpin init --torch-from pypi`" in workspace.refuses("ci", "github")
