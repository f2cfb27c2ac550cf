"""The keys that each command prints under `--json`, and the names of causes."""

import json
import venv
from pathlib import Path

import pytest
import tomlkit
from release.recorded import DATA, assert_kept, assert_keys_kept

ROOT = Path(__file__).parents[2]


def check(project, line, *more, code=0, name=None, **options):
    result = project(*line.split(), *more, "--json", check=False, **options)
    assert result.returncode == code, result.stderr
    assert_keys_kept(name or line, result.stdout)
    return json.loads(result.stdout)


def test_matrix(project, channel):
    check(project, "matrix --gpu h100 --driver 580", "--channel", channel.url)


def test_the_commands_that_change_a_lock(workspace):
    (workspace.root / "before.lock").write_text(workspace.lock.read_text())
    check(workspace, "add left-pad<2")
    check(workspace, "diff before.lock")
    workspace.edit('"<2"', '"*"')
    check(workspace, "update left-pad --dry-run")
    workspace.edit('left-pad = "*"', 'left-pad = ">=2"')
    check(workspace, "lock")
    check(workspace, "remove left-pad")


def test_the_commands_that_read_an_environment(sample):
    hook = check(sample, "shell-hook", env={"NVCC_APPEND_FLAGS": "-G"})
    check(sample, "verify")
    Path(hook["environment_variables"]["CONDA_PREFIX"], "bin", "left-pad").unlink()
    check(sample, "verify", code=1, name="verify, with a file missing")
    check(sample, "verify --repair")
    check(sample, "cache clean --dry-run --linked -e cpu")


@pytest.mark.parametrize("line", ["info", "cache key", "cache dir"])
def test_the_commands_that_install_nothing(sample, line):
    check(sample, line)


def test_bench(project):
    report = json.loads((DATA / "bench.json").read_text())
    report["toolchain"]["gcc"], report["failures"] = "13.3.0", []
    (project.root / "new.json").write_text(json.dumps(report))
    check(project, "bench --show new.json --compare", DATA / "bench.json")


def test_explain(project):
    [first, *_] = check(project, "explain", DATA / "build.log", code=1)["findings"]
    assert_kept("causes", "explain", {key: first[key] for key in ("cause", "severity", "line")})


def test_doctor_without_torch(project):
    venv.create(project.root / "venv", symlinks=True)
    bare = {"PATH": project.root / "venv" / "bin", "CXX": "absent"}  # The same on any machine.
    [first, *_] = check(project, "doctor --python venv --quick", code=1, env=bare)["findings"]
    assert_kept("causes", "doctor", {key: first[key] for key in ("cause", "severity")})


@pytest.mark.e2e
def test_doctor_in_a_real_workspace(toolpin, cuda_workspace):
    result = toolpin("doctor", "--quick", "--json", cwd=cuda_workspace)
    report = json.loads(result.stdout)
    assert_kept("causes", "observed", dict.fromkeys(report["observed"], True))


def test_every_cause_keeps_its_name():
    causes = tomlkit.parse((ROOT / "toolpin" / "diagnose" / "causes.toml").read_text())
    assert_kept("causes", "names", dict.fromkeys(causes, True))
