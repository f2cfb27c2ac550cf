"""What a manifest adds to the choice of a toolchain, and what a new choice keeps."""

import json

import pytest

from toolpin.documents.manifest import known_packages, tool_table
from toolpin.documents.manifest.dependencies import remove
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import PYPI, Manifest
from toolpin.lock.choose import choice
from toolpin.toolchain.request import parse_request

REQUEST = parse_request({"platform": "linux-64"})


def torch_of(manifest):
    return manifest.dependencies("toolchain", "linux-64")["pytorch"]["version"]


def test_a_framework_limits_torch_and_sets_its_variables(channel, opened):
    manifest = Draft(opened.manifest)
    manifest.extend(["workspace", "channels"], [channel.url])
    choice.pin(
        opened, manifest, "default", REQUEST, frameworks=[known_packages.framework("ColossalAI")]
    )
    feature = manifest.feature("toolchain")
    assert feature[PYPI] == {"colossalai": ">=0.5"}
    assert torch_of(manifest) == "==2.5.1"
    assert feature["target"]["linux-64"]["activation"]["env"]["FORCE_CUDA"] == "1"

    choice.pin(opened, manifest, "default", parse_request({"cpu": True}).over(REQUEST))
    assert torch_of(manifest) == "==2.5.1"
    assert "FORCE_CUDA" not in manifest.text
    remove(manifest, "default", ["colossalai"], False)
    assert tool_table.frameworks(manifest, "default") == []


@pytest.mark.parametrize(
    ("lines", "torch"),
    [
        (["torch >=2.4, <2.6"], "2.5.1"),
        (["torch (>=2.4,<2.6)"], "2.5.1"),
        (["Torch[opt-einsum]==2.5.1+cu126"], "2.5.1"),
        (["torch<2.6; sys_platform == 'linux'"], "2.5.1"),
        (["torch<2.6; sys_platform == 'win32'"], "2.10.0"),
        (["torch<2.6; python_version >= '3.12'", "torch<2.4; python_version < '3.12'"], "2.3.1"),
    ],
)
def test_a_pyprojects_own_torch_requirement_counts(channel, opened, lines, torch):
    text = f'[project]\nname = "a"\ndependencies = {json.dumps(lines)}\n'
    text += f'[tool.pixi.workspace]\nchannels = ["{channel.url}"]\nplatforms = []\n'
    manifest = Draft(Manifest(opened.root / "pyproject.toml", text))
    choice.pin(opened, manifest, "default", REQUEST)
    assert torch_of(manifest) == f"=={torch}"


def test_update_keeps_a_users_folder_inside_the_toolkit(workspace):
    mine = "lib/stubs:$CONDA_PREFIX/targets/x86_64-linux/lib"
    workspace.edit("lib/stubs", mine)
    workspace("update")
    assert f'{mine}"' in workspace.manifest.read_text()


def test_the_folder_of_cuda_13s_headers_goes_with_cuda_13(workspace):
    workspace("init", "--cuda", "13")
    assert "include/cccl" in workspace.manifest.read_text()
    workspace("init", "--cuda", "12")
    assert "include/cccl" not in workspace.manifest.read_text()
