"""Starting from elsewhere: `-C`, the interpreter for editors, and a Jupyter kernel."""

import json
import shutil
import subprocess

import pytest
from jupyter_client.manager import start_new_kernel
from support.channel import Channel, Package, standard_packages

from toolpin.cli import COMMANDS

CELL = """
import os, torch.utils.cpp_extension as builder
source = "const char* compiler() { return __VERSION__; }"
module = builder.load_inline("in_a_cell", source, functions=["compiler"])
print(module.compiler(), os.getcwd())
"""


def test_every_command_takes_a_folder(project):
    for command in (*COMMANDS, "cache key", "ci github", "env remove"):
        assert "`nowhere` does not exist" in project.refuses(
            *command.split(), "-C", "nowhere", code=2
        )


@pytest.mark.parametrize("words", ["-C project run", "run -C project", "run --frozen -Cproject"])
def test_a_command_starts_in_that_folder(workspace, tmp_path, words):
    for _ in range(2):
        done = workspace(*words.split(), "sh", "-c", "echo $PWD; nvcc", cwd=tmp_path)
        assert done.stdout == f"{workspace.root}\nnvcc 12.9.86\n"
    workspace.refuses(*words.split(), "true", code=2)


def test_the_interpreter_keeps_its_folder_and_follows_the_lock(
    project, tmp_path, outer_environment
):
    packages = standard_packages()
    for package in (one for one in packages if one.name == "python"):
        package.files = {"bin/python": '#!/bin/sh\npwd; printf "[%s]" "$@"; $CXX; cat; exit 7\n'}
    project("init", "-c", Channel(tmp_path / "channel", packages).url, "--cpu")
    python = json.loads(project("info", "--json").stdout)["interpreter"]
    (elsewhere := tmp_path / "it's $elsewhere").mkdir()

    def start():
        options = {"env": outer_environment | {"CXX": "false"}, "input": "typed", "text": True}
        done = subprocess.run([python, "a b", "-C"], cwd=elsewhere, capture_output=True, **options)
        assert done.returncode == 7, done.stderr
        return done.stdout

    assert start() == start() == f"{elsewhere}\n[a b][-C]gcc 15.2.0\ntyped"
    project("init", "--gcc", "13")
    assert "gcc 13.3.0" in start()
    shutil.rmtree(project.root / ".pixi")
    assert "gcc 13.3.0" in start()


def test_a_kernel_is_refused_without_ipykernel(project, tmp_path):
    packages = [*standard_packages(), Package("ipykernel", "7.0")]
    for package in (one for one in packages if one.name == "python"):
        package.files = {"bin/python": "#!/bin/sh\nexit 1\n"}
    project("init", "-c", Channel(tmp_path / "channel", packages).url, "--cpu")
    assert "toolpin add --pypi ipykernel" in project.refuses("jupyter", "--locked")


@pytest.mark.e2e
def test_a_cell_builds_with_the_locked_compiler(toolpin, cpu_workspace, tmp_path, monkeypatch):
    shutil.copytree(cpu_workspace, root := tmp_path / "w", ignore=shutil.ignore_patterns(".pixi"))
    toolpin("jupyter", cwd=root, env={"JUPYTER_DATA_DIR": tmp_path})
    gcc = json.loads(toolpin("info", "--json", cwd=root).stdout)["toolchain"]["gcc"]
    [kernel] = (tmp_path / "kernels").iterdir()
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "/bin/false")
    manager, client = start_new_kernel(kernel_name=kernel.name, cwd=tmp_path, startup_timeout=120)
    said = []
    try:
        reply = client.execute_interactive(
            CELL, output_hook=lambda one: said.append(one["content"])
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
        shutil.rmtree(root / ".pixi")
    assert reply["content"]["status"] == "ok", reply["content"]
    assert f"{gcc} {tmp_path}" in "".join(one.get("text", "") for one in said)
    toolpin("jupyter", "--remove", cwd=root, env={"JUPYTER_DATA_DIR": tmp_path})
    assert not kernel.exists()
