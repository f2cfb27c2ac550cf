"""Choosing a pixi, and manifests in the forms of newer releases.

Only the channel is made up: each of its releases of pixi passes its work on to the real one.
"""

import json
import os
from pathlib import Path

import pytest
from support.channel import Channel, Package, standard_packages

from toolpin import files
from toolpin.documents import name_map
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import Manifest
from toolpin.lock.choose import choice
from toolpin.toolchain.request import parse_request
from toolpin.tools.pixi.releases import TESTED, Need

TABLE = '{ name = "gpu", platform = "linux-64", cuda = "12" }'
HEAD = '[workspace]\nchannels = []\nplatforms = ["linux-64"]\n'


def manifest(text):
    return Manifest(Path("pixi.toml"), text)


def script(pixi, version, *lines):
    """The real pixi under another number."""
    answer = f'[ "$1" != --version ] || exec echo pixi {version}'
    return "\n".join(["#!/bin/sh", answer, *lines, f'exec {pixi} "$@"\n'])


def on_disk(path, text):
    files.write(path, text, mode=0o755)
    return path


def test_the_tested_release_is_fetched_unless_the_manifest_needs_another(project, pixi, tmp_path):
    log = tmp_path / "ran"
    releases = [
        Package("pixi", one, files={"bin/pixi": script(pixi, one, f"echo {one} >> {log}")})
        for one in (TESTED, "0.70.2", "0.77.1", "1.0")
    ]
    channel = Channel(tmp_path / "channel", [*standard_packages(), *releases])
    on_path = on_disk(tmp_path / "bin/pixi", script(pixi, "0.72.0", f"echo PATH >> {log}"))
    path = f"{on_path.parent}:{os.defpath}"
    project.variables = project.variables | {"TOOLPIN_PIXI": "", "PATH": path}

    def used(*words):
        log.write_text("")
        said = project(*words, check=False).stderr
        return set(log.read_text().split()), "does not know pixi" in said

    assert used("init", "-c", channel.url, "--cpu") == ({TESTED}, False)
    assert project("run", "gcc").stdout == "gcc 15.2.0\n"
    whole = project.manifest.read_text()
    for required, expected in [
        (">=0.70", ({"PATH"}, False)),
        (">=0.73", ({"0.77.1"}, False)),
        (">=0.78", ({"1.0"}, True)),
        (">=0.73", ({"0.77.1"}, False)),
        (">=0.40", ({TESTED}, False)),
    ]:
        project.manifest.write_text(whole)
        project.edit("[workspace]", f'[workspace]\nrequires-pixi = "{required}"')
        assert used("info") == expected


def test_a_newer_pixi_serves_a_machine_with_no_gpu(workspace, pixi, tmp_path):
    """From 0.71, `list` wants a platform that runs here, and each command starts with a warning."""
    frame = " WARN system-requirements is deprecated\n  ╭─[pixi.toml:9:1]"
    newer = script(
        pixi,
        "0.77.1",
        f'case "$*" in *--quiet*) ;; *) echo "{frame}" >&2;; esac',
        'case "$*" in list*--platform*) ;; list*) echo "Error: no platform" >&2; exit 1;; esac',
        '[ -z "$BROKEN" ] || { echo "Error: something new" >&2; exit 1; }',
        '[ -z "$PIXI_OFFLINE$PIXI_CONFIG_FILE$PIXI_NO_CONFIG" ] || exit 9',
    )
    workspace.variables = workspace.variables | {"TOOLPIN_PIXI": on_disk(tmp_path / "pixi", newer)}
    workspace.edit("[tasks]", '[tasks]\nwhich = "nvcc"')
    workspace("install", env={"PIXI_OFFLINE": "1", "TOOLPIN_OFFLINE": "0", "PIXI_NO_CONFIG": "1"})
    for command in ("add left-pad", "lock", "info", "export explicit", "install"):
        workspace(*command.split())
    task = workspace("run", "which")
    assert (task.stdout, task.stderr) == ("nvcc 12.9.86\n", "")
    assert "fix that line" not in workspace.refuses("lock", env={"BROKEN": "1"})


def test_a_named_file_replaces_the_global_settings(workspace, tmp_path):
    files.write(tmp_path / "home/config.toml", f'detached-environments = "{tmp_path}/global"')
    files.write(named := tmp_path / "named.toml", f'detached-environments = "{tmp_path}/named"')
    workspace.edit("[tasks]", '[tasks]\nwhere = "printenv CONDA_PREFIX"')
    for variables, folder in [
        ({"PIXI_NO_CONFIG": "true"}, workspace.root),
        ({"PIXI_CONFIG_FILE": named}, tmp_path / "named"),
        ({}, tmp_path / "global"),
    ]:
        variables |= {"PIXI_HOME": tmp_path / "home"}
        prefix = workspace("run", "printenv", "CONDA_PREFIX", env=variables).stdout
        assert prefix.startswith(f"{folder}/")
        assert workspace("run", "where", env=variables).stdout == prefix


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('platforms = ["linux-64"]\n\n[dep', f'platforms = ["linux-64", {TABLE}]\n[dep', "a table"),
        ("[workspace]", '[workspace]\nrequires-pixi = ">=0.72"', "`requires-pixi` needs"),
        ("[workspace]", "[workspace]\nconda-pypi-map = false", "`conda-pypi-map` needs"),
        ("[tasks]", '[target."linux-*".tasks]', "a target with `*`"),
        ('["toolchain"]', '{ features = ["toolchain"], tasks = { a = "b" } }', "content inside"),
    ],
)
def test_toolpins_own_pixi_is_named_as_the_obstacle(workspace, old, new, why):
    workspace.edit(old, new)
    for command in ("install", "lock", "init"):
        said = workspace.refuses(command)
        assert why in said
        assert "the pixi that toolpin runs" in said
    info = json.loads(workspace("info", "--json").stdout)
    assert (info["toolchain"]["nvcc"], info["lock_is_current"]) == ("12.9.86", None)
    assert "cuda-nvcc" in workspace("export", "explicit", "--frozen").stdout


def test_a_requirement_that_the_tested_pixi_meets_changes_nothing(workspace):
    workspace.edit("[workspace]", '[workspace]\nrequires-pixi = ">=0.40"')
    assert Need.of(Manifest.read(workspace.manifest)).why == ""
    workspace("install", "--locked")


def test_tables_in_platforms_are_read():
    unnamed = (
        '{ platform = "linux-aarch64", cuda = { driver = "12.8", arch = "8.7" }, glibc = 2.34 }'
    )
    found = manifest(
        f'[workspace]\nplatforms = ["osx-arm64", {TABLE}, {unnamed}]\n'
        '[feature.a]\nplatforms = ["gpu"]\n[target.gpu.tasks]\ntrain = "x"\n'
        '[environments]\na = { features = ["a"], dependencies = { tqdm = "*" } }\n'
    )
    assert found.platforms("default") == ["osx-arm64", "linux-64", "linux-aarch64"]
    assert found.platforms("a") == ["linux-64"]
    assert found.tasks("a", "linux-64") == ["train"]
    assert found.dependencies(found.features("a")[0], "linux-64") == {"tqdm": "*"}
    assert found.virtual_packages("default", "linux-aarch64") == {
        "__cuda": "12.8",
        "__cuda_arch": "8.7",
        "__glibc": "2.34",
    }


def test_a_toolchain_takes_a_platform_in_place_of_system_requirements(opened, channel):
    text = f'[workspace]\nchannels = ["{channel.url}"]\nplatforms = ["linux-64", {TABLE}]\n'
    draft = Draft(Manifest(opened.manifest_path, text))

    def platforms(**flags):
        choice.pin(opened, draft, "default", parse_request({"platform": ["linux-64"], **flags}))
        assert "system-requirements" not in draft.text
        return [(p.name, p.virtual) for p in manifest(draft.text).platforms_of(["toolchain"])]

    assert platforms(cuda="12") == [("gpu", {"__cuda": "12"})]
    assert platforms(cuda="13") == [("toolchain-linux-64", {"__cuda": "13.0", "__glibc": "2.28"})]
    assert platforms(cpu=True) == [("linux-64", {})]


def test_the_name_map_stays_whole_for_a_newer_pixi_and_off_if_the_user_says_so():
    name_map.declare(draft := Draft(manifest(HEAD)), ["conda-forge"])
    assert name_map.exclusive(draft).workspace[name_map.KEY] == {
        "conda-forge": {"location": name_map.FILE, "mapping-mode": "replace"}
    }
    name_map.declare(off := Draft(manifest(f"{HEAD}conda-pypi-map = false\n")), ["conda-forge"])
    assert off.workspace[name_map.KEY] is False
