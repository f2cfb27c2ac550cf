"""`TOOLPIN_GPU`."""

import json

import pytest

SHOW = "echo $TORCH_CUDA_ARCH_LIST $CUDAARCHS $TOOLPIN_TOOLCHAIN_KEY"


def test_it_decides_the_builds_and_leaves_the_files_alone(workspace):
    workspace.edit("[tasks]", f'[tasks]\nshow = "{SHOW}"')
    before, seen = workspace.files(), []
    for value in ("", "a100, RTX 4090", "8.0;sm_89", ""):
        variables = {"TOOLPIN_GPU": value}
        said = workspace("run", "--locked", "sh", "-c", SHOW, env=variables).stdout
        task = workspace("run", "show", env=variables)
        assert (task.stdout, "readonly" in task.stderr) == (said, False)
        seen.append([*said.split(), workspace("cache", "key", "--kernels", env=variables).stdout])
        workspace("verify", env=variables)
    assert (seen[0], seen[1]) == (seen[3], seen[2])
    assert seen[1][:2] == ["8.0;8.9", "80-real;89-real"]
    assert not set(seen[0]) & set(seen[1])
    for command in ("lock", "update", "init"):
        workspace(command, env={"TOOLPIN_GPU": "a100"})
    info = json.loads(workspace("info", "--json", env={"TOOLPIN_GPU": "a100"}).stdout)
    assert info["toolchain"]["archs"] == ["8.0"]
    assert workspace.files() == before


@pytest.mark.parametrize(
    ("value", "code", "why"),
    [("k80", 1, "nvcc 12.9 cannot build for architecture 3.7"), ("a1000000", 2, "is no GPU")],
)
def test_it_is_checked(workspace, value, code, why):
    assert why in workspace.refuses("run", "true", env={"TOOLPIN_GPU": value}, code=code)
