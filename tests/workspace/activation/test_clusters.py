"""Many jobs on one workspace, launchers, and folders that move."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.server import serve

RANK = """
import os, sys, torch.distributed as dist
dist.init_process_group("gloo")
os.write(1, f"{dist.get_rank()} {os.environ['SLURM_JOB_ID']} {sys.argv[1]}\\n".encode())
dist.barrier()
"""


@pytest.mark.parametrize("has_lock", [True, False])
def test_sixteen_commands_on_a_cold_workspace_install_once(project, channel, has_lock):
    with serve(channel.folder) as server:
        project("init", "-c", server.url, "--gpu", "h100", "--cuda", "12")
        if not has_lock:
            project.lock.unlink()
        with ThreadPoolExecutor(16) as pool:
            results = list(pool.map(lambda _: project("run", "nvcc"), range(16)))
    assert {result.stdout for result in results} == {"nvcc 12.9.86\n"}
    said = "".join(result.stderr for result in results)
    assert (said.count("Installing `default`"), said.count("Locking")) == (1, not has_lock)
    packages = [path for path in server.requests if path.endswith(".tar.bz2")]
    assert len(packages) == len(set(packages)) > 5


def test_a_schedulers_variables_pass_through(workspace):
    names = "SLURM_JOB_ID SLURM_PROCID SLURM_NODELIST PMI_RANK OMPI_COMM_WORLD_RANK MASTER_ADDR"
    names += " RANK LOCAL_RANK CUDA_VISIBLE_DEVICES NCCL_SOCKET_IFNAME OMP_NUM_THREADS"
    outer = dict.fromkeys(names.split(), "node[01-04],x y") | {"BASH_FUNC_module%%": "() { :; }"}
    inside = workspace("run", "env", "-0", env=outer).stdout.split("\0")
    assert {f"{name}={value}" for name, value in outer.items()} <= set(inside)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_program(workspace, outer_environment, number):
    script = f"trap 'exit 42' {number.name[3:]}; echo; while :; do sleep 0.05; done"
    with subprocess.Popen(
        [sys.executable, "-m", "toolpin", "run", "sh", "-c", script],
        cwd=workspace.root,
        env=outer_environment | workspace.variables,
        stdout=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == 42


def test_a_copy_gets_an_environment_of_its_own(workspace):
    workspace("install")
    copy = shutil.copytree(workspace.root, workspace.root.with_name("copy"), symlinks=True)
    for root in (copy, workspace.root):
        output = workspace("run", "sh", "-c", "realpath $CUDA_HOME/nvvm", cwd=root).stdout
        assert output == f"{root}/.pixi/envs/default/nvvm\n"


@pytest.mark.e2e
def test_torchrun(toolpin, cpu_workspace, tmp_path):
    (script := tmp_path / "rank.py").write_text(RANK)
    launch = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = toolpin("run", *launch, script, "--frozen", cwd=cpu_workspace, env={"SLURM_JOB_ID": 7})
    assert {"0 7 --frozen", "1 7 --frozen"} <= set(done.stdout.splitlines())


@pytest.mark.e2e
def test_compilers_work_in_a_long_path_with_spaces(toolpin, cpu_workspace, tmp_path):
    root = tmp_path.joinpath("my projects", *["long name " * 9] * 3)
    root.mkdir(parents=True)
    for name in ("pixi.toml", "pixi.lock"):
        shutil.copy(cpu_workspace / name, root)
    (root / "a.cpp").write_text('#include <iostream>\nint main() { std::cout << "linked"; }')
    prefix = json.loads(toolpin("info", "--json", cwd=root).stdout)["prefix"]
    try:
        build = "$CXX $CXXFLAGS a.cpp $LDFLAGS && ./a.out"
        assert toolpin("run", "--locked", "sh", "-c", build, cwd=root).stdout == "linked"
    finally:
        shutil.rmtree(prefix.removesuffix("/envs/default"), ignore_errors=True)
