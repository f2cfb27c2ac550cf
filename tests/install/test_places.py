"""Where an environment is: links, pixi's settings, and one folder under two mount paths."""

import json
import shutil

import pytest

SHOW = "sh -c 'echo $CONDA_PREFIX; command -v g++; realpath $CUDA_HOME/bin'"


@pytest.fixture
def tasked(workspace):
    workspace.edit("[tasks]", f'[tasks]\nshow = "{SHOW}"')
    workspace("install")
    return workspace


def shown(run, **options):
    """The prefix, on which a task and a program must agree."""
    task = run("run", "show", **options)
    assert task.stdout == run("run", "sh", "-c", SHOW[7:-1], **options).stdout, task.stderr
    prefix, compiler, _ = task.stdout.split()
    assert compiler == f"{prefix}/var/toolpin/launcher/bin/g++"
    return prefix


def test_a_linked_manifest_has_its_lock_beside_the_real_file(workspace, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "pixi.toml").symlink_to(workspace.manifest)
    workspace("add", "left-pad", cwd=other)
    assert workspace("run", "left-pad", cwd=other).stdout == "padded 2.0\n"
    assert [path.name for path in other.iterdir()] == ["pixi.toml"]


@pytest.mark.parametrize("place", ["project/.pixi", "pixi-home"])
def test_tasks_and_programs_follow_detached_environments(tasked, tmp_path, place):
    tasked.variables = tasked.variables | {"PIXI_HOME": str(tmp_path / "pixi-home")}
    inside = shown(tasked)
    (tmp_path / place).mkdir(exist_ok=True)
    (tmp_path / place / "config.toml").write_text("detached-environments = true\n")
    assert shown(tasked).startswith(tasked.variables["PIXI_CACHE_DIR"])
    assert shown(tasked, env={"PIXI_CACHE_DIR": tmp_path / "new"}).startswith(f"{tmp_path}/new")
    (tmp_path / place / "config.toml").unlink()
    assert shown(tasked) == inside


@pytest.mark.parametrize("hides_first", [False, True])
def test_a_second_mount_path_leaves_the_environment_in_place(
    tasked, mounted, tmp_path, hides_first
):
    first = shown(tasked)
    (in_use := tasked.root / ".pixi/envs/default/in-use").touch()
    (second := tmp_path / "second").mkdir()
    script = 'mount --bind "$1" "$2"' + '; mount -t tmpfs none "$1"' * hides_first
    run, _ = mounted(script, tasked.root, second)
    assert (shown(run, cwd=second) != first) == hides_first
    assert json.loads(run("info", "--json", cwd=second).stdout)["installed"]
    assert run("verify", cwd=second).returncode == (not hides_first)  # It sees `in-use`.
    assert in_use.exists()
    assert tasked("run", "true").stderr == run("run", "true", cwd=second).stderr == ""
    assert shown(tasked) == first


def test_a_copy_is_installed_anew_and_the_original_stays(tasked, tmp_path):
    first = shown(tasked)
    shutil.copytree(tasked.root, copy := tmp_path / "copy", symlinks=True)
    assert shown(tasked, cwd=copy) == f"{copy}/.pixi/envs/default"
    assert shown(tasked) == first


def test_a_detached_environment_stays_out_of_a_jobs_scratch_folder(workspace, tmp_path):
    folder = shutil.copytree(workspace.root, tmp_path / "with space")
    variables = {"PIXI_CACHE_DIR": "", "XDG_CACHE_HOME": tmp_path / "home"}
    variables |= {"PIXI_FORCE_NETFS_REDIRECT": "1", "SLURM_TMPDIR": tmp_path / "job"}
    prefix = workspace("run", "printenv", "CONDA_PREFIX", cwd=folder, env=variables).stdout
    assert prefix.startswith(f"{tmp_path}/home/")
    assert str(tmp_path) not in (folder / ".pixi/config.toml").read_text()  # It is committed.
