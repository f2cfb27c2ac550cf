"""`ci github`: the workflow under the real actionlint, and really run."""

import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from support.channel import TRIPLET, Channel, Package, standard_packages
from support.doctor import Activated, fetch
from support.server import serve
from support.workflow import Runner

from toolpin.exchange import own_source

ODD = 'my "gpu": it\'s ${{ github.sha }} `id` #1 <spec> é'
SOURCE = "git+https://example.org/toolpin@0123abc"


def passing_to(*command, log=None):
    note = f"pwd >> {shlex.quote(str(log))}\n" if log else ""
    return f'#!/bin/sh\n{note}exec {shlex.join(map(str, command))} "$@"\n'


@pytest.mark.e2e
def test_the_workflow_is_clean_under_actionlint(workspace, tmp_path):
    tools = fetch(tmp_path / "tools", "actionlint", "shellcheck") / "bin"

    def job(*flags, **options):
        text = workspace("ci", "github", *flags, **options).stdout
        command = [tools / "actionlint", "-shellcheck", tools / "shellcheck", "-"]
        linted = subprocess.run(command, input=text, capture_output=True, text=True, cwd=tmp_path)
        assert (linted.returncode, linted.stdout) == (0, "")
        return yaml.safe_load(text)["jobs"]["wheel"]

    assert job()["defaults"]["run"]["working-directory"] == "."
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
    # The channel's programs pass on to the real ones, and ninja notes where it runs.
    real, log = Activated(toolpin, cpu_workspace).prefix / "bin", tmp_path / "ninja.log"
    programs = {
        "python": {"bin/python": passing_to(real / "python")},
        "ninja": {"bin/ninja": passing_to(real / "ninja", log=log)},
        "gxx_impl_linux-64": {
            f"bin/{TRIPLET}-{name}": passing_to(real / f"{TRIPLET}-{name}")
            for name in ("gcc", "g++")
        },
    }
    packages = [Package("pixi", "0.69.0", files={"bin/pixi": passing_to(pixi)})]
    for package in standard_packages():
        package.files = programs.get(package.name, package.files)
        packages.append(package)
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
            return runner, wheel.read_bytes(), log.read_text().count("/var/toolpin/kernels/")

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
