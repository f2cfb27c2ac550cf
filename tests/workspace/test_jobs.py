"""A command may add to an environment at any time, but takes nothing from a running job."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import pexpect
import pytest
from support import sources
from support.index import publish, wheel
from support.server import serve

TOOLPIN = [sys.executable, "-m", "toolpin"]
WAITING = ["sh", "-c", "echo; read _"]
ON_NODE = "import os, socket, sys; socket.sethostname('node7'); os.execv(sys.argv[1], sys.argv[1:])"
SETUP = """
import os, sys
from setuptools import setup
if "bdist_wheel" in sys.argv:
    open(os.environ["builds"], "a").write("x")
    exec(open("ops.py").read())
setup(name="ops", version="1.0", py_modules=["ops"])
"""


def busy(choice):
    return {"TOOLPIN_IF_BUSY": choice}


@pytest.fixture
def start(project, outer_environment):
    """Start a program, and wait for its first line. It ends when its input is closed."""
    with ExitStack() as stack:

        def started(*command, env=None, stream="stdout"):
            variables = outer_environment | project.variables | (env or {})
            pipes = {"stdin": subprocess.PIPE, stream: subprocess.PIPE}
            process = subprocess.Popen(command, cwd=project.root, env=variables, text=True, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            process.first_line = getattr(process, stream).readline()
            return process

        yield started


@pytest.fixture
def padded(workspace):
    workspace("add", "left-pad=1.0")
    workspace("install")
    workspace.program = workspace.root / ".pixi/envs/default/bin/left-pad"
    return workspace


def test_a_replacement_names_every_job_and_each_way_out_works(padded, start):
    cold, warm = (start(*TOOLPIN, "run", *WAITING, "--token=hunter2") for _ in range(2))
    padded("add", "left-pad=2.0")
    for command in (["install"], ["shell-hook"], ["verify", "--repair"], ["run", "true"]):
        said = padded.refuses(*command)
        assert "remove or replace `left-pad` under a running job" in said
        assert {*re.findall(r"process (\d+) \(`sh`\)", said)} == {str(cold.pid), str(warm.pid)}
        assert "hunter2" not in said
    assert re.findall(r"TOOLPIN_IF_BUSY=(\w+)", said) == ["wait", "replace", "keep"]
    assert "=keep" not in padded.refuses("install", env=busy("keep"))
    assert "set it to one of" in padded.refuses("install", env=busy("maybe"), code=2)

    for _ in range(2):
        kept = padded("run", "left-pad", env=busy("keep"))
        assert kept.stdout == "padded 1.0\n"
        assert "warning: the environment is out of date" in kept.stderr
    assert "gave up" in padded.refuses("install", env=busy("wait") | {"TOOLPIN_LOCK_TIMEOUT": 0})

    waiter = start(*TOOLPIN, "install", env=busy("wait"), stream="stderr")
    assert "Waiting for a running job" in waiter.first_line
    cold.kill()
    assert padded("run", "left-pad", env=busy("keep")).stdout == "padded 1.0\n"
    warm.communicate()
    assert waiter.wait() == 0
    assert "padded 2.0" in padded.program.read_text()

    job = start(*TOOLPIN, "run", *WAITING)
    padded("remove", "left-pad")
    assert "`left-pad`" in padded.refuses("install")
    assert padded("install", env=busy("replace")).stderr.count(f"process {job.pid}") == 1
    assert not padded.program.exists()


def test_adding_goes_on_and_other_environments_are_free(workspace, start):
    workspace("init", "-e", "cpu", "--cpu")
    job = start(*TOOLPIN, "run", "-e", "cpu", *WAITING)
    workspace("add", "left-pad=1.0")
    for name in ("cpu", "default"):
        done = workspace("run", "-e", name, "left-pad")
        assert (done.stdout, "warning" in done.stderr) == ("padded 1.0\n", False)
    workspace("verify", "--repair", "-e", "cpu")
    workspace("add", "left-pad=2.0")
    assert workspace("run", "left-pad").stdout == "padded 2.0\n"
    assert f"process {job.pid}" in workspace.refuses("env", "remove", "cpu")
    job.communicate()
    workspace("env", "remove", "cpu")


def test_a_repair_deletes_nothing_under_a_job(padded, start):
    start(*TOOLPIN, "run", *WAITING)
    (extra := padded.program.with_name("mine")).touch()
    assert "`bin/mine`" in padded.refuses("verify", "--repair")
    assert extra.exists()


def test_another_target_leaves_a_jobs_kernels(padded, start):
    start(*TOOLPIN, "run", *WAITING)
    other = {"TOOLPIN_GPU": "a100"}
    key = padded("run", "printenv", "TOOLPIN_TOOLCHAIN_KEY").stdout.strip()
    padded("run", "true", env=other)  # Nothing is built for the target yet.
    padded("run", "true")
    kernels = padded.root / ".pixi/envs/default/lib/python3.12/site-packages/toolpin_kernels"
    sources.write(kernels, {".key": key})
    assert "`toolpin_kernels`" in padded.refuses("run", "true", env=other)
    assert kernels.exists()


def test_a_job_on_another_machine_counts_even_if_it_may_only_read(padded, start):
    unshare = ["unshare", "--map-root-user", "--uts", "--mount"]
    if subprocess.run(["env", *unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no namespaces")
    run = [sys.executable, "-c", ON_NODE, *TOOLPIN, "run", *WAITING]
    read_only = 'mount --bind . "$PWD"; mount -o remount,bind,ro "$PWD"; cd "$PWD"; exec "$@"'
    reader = start(*unshare, "sh", "-ec", read_only, "sh", *run)
    padded("add", "left-pad=2.0")
    assert f"process {reader.pid} on another machine" in padded.refuses("install")
    writer = start(*unshare, *run, env=busy("keep"))
    reader.communicate()
    assert f"job: process {writer.pid} on node7 hint" in padded.refuses("install")
    writer.send_signal(signal.SIGKILL)
    writer.wait()
    padded("install")


@pytest.mark.parametrize("command", [["shell", "--shell", "bash"], ["run", "bash", "--norc"]])
def test_an_idle_shell_is_no_job(padded, outer_environment, tmp_path, command):
    variables = outer_environment | padded.variables | {"HOME": str(tmp_path)}
    arguments = [*TOOLPIN[1:], *command]
    with pexpect.spawn(TOOLPIN[0], arguments, cwd=padded.root, env=variables) as shell:
        shell.sendline("left-pad")
        shell.expect("padded 1.0")
        padded("add", "left-pad=2.0")
        assert padded("run", "left-pad").stdout == "padded 2.0\n"


def test_a_job_does_not_block_its_own_commands(padded):
    done = padded("run", "sh", "-ec", "toolpin add left-pad=2.0; toolpin install; left-pad")
    assert done.stdout.endswith("padded 2.0\n")


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_wheels_and_source_packages_stay_under_any_python(with_python, start, tmp_path):
    publish(tmp_path / "index", [wheel("plain", one) for one in ("1.0", "2.0")])
    with serve(tmp_path / "index") as index:
        project, builds = with_python(index), tmp_path / "builds"
        project.variables["builds"] = str(builds)
        files = {"setup.py": SETUP, "ops.py": f"print('first')  # {os.urandom(8).hex()}\n"}
        ops = sources.write(project.root / "ops", files) / "ops.py"
        project("install")
        python = project.root / ".pixi/envs/default/bin/python"
        job = start(python, "-Ic", "print(flush=True); input(); import ops")
        for added in (["./ops"], ["--pypi", "plain==1.0"], ["left-pad"]):
            project("add", *added)
            project("install")

        ops.write_text("typo")
        assert f"`ops` under a running job: process {job.pid}" in project.refuses("run", "true")
        ops.write_text(files["ops.py"])
        project("run", "true")
        assert "`ops`" in project.refuses("run", "true", env={"TOOLPIN_GPU": "a100"})
        assert "`ops`" in project.refuses("build", "--rebuild", "ops")
        project("add", "--pypi", "plain==2.0")
        assert "`plain`" in project.refuses("run", "true")
        assert (builds.read_text(), job.communicate("\n")[0]) == ("x", "first\n")

        notebook = (
            "import multiprocessing, subprocess, time\n"
            "multiprocessing.Process(target=time.sleep, args=[600], daemon=True).start()\n"
            "subprocess.run(['toolpin', 'install'], check=True)"
        )
        variables = {"PATH": f"{python.parents[1]}/var/toolpin/bin:{os.environ['PATH']}"}
        kernel = start(python, "-c", notebook, env=variables, stream="stderr")
        said = " ".join((kernel.first_line + kernel.stderr.read()).split())
        assert kernel.wait() == 0, said
        assert f"packages change under process {kernel.pid}" in said
