"""`toolpin init --from` a lock."""

import json
import re
import shutil

import pytest
import yaml
from support.channel import Channel, Package, basics, gcc, standard_packages, torch
from support.locks import TOOLCHAIN, installed, lock_with_pixi, locked, stems


@pytest.fixture
def sent(workspace, tmp_path):
    """A lone lock with an old `left-pad`; the project's folder is empty again."""
    workspace("add", "left-pad<2")
    path = shutil.copy(workspace.lock, tmp_path / "sent.lock")
    shutil.rmtree(workspace.root)
    workspace.root.mkdir()
    return path


@pytest.fixture
def by_pixi(pixi, project, channel, tmp_path):
    def make(dependencies, rest='[system-requirements]\ncuda = "12"\n'):
        head = f'[workspace]\nchannels = ["{channel.url}"]\nplatforms = ["linux-64"]\n'
        text = f"{head}[dependencies]\n{dependencies}\n{rest}"
        return lock_with_pixi(pixi, project, tmp_path / "theirs", text)

    return make


def changed(result):
    return [(one["name"], one["old"], one["new"]) for one in json.loads(result.stdout)["changes"]]


def test_a_lock_in_the_folder_becomes_an_ordinary_workspace(project, sent):
    shutil.copy(sent, project.lock)
    result = project("init", "--from", "pixi.lock", env={"TOOLPIN_OFFLINE": "1"})
    assert "a lock names no GPUs" in result.stderr
    assert project.lock.read_bytes() == sent.read_bytes()
    assert '[dependencies]\nleft-pad = "*"\n\n' in project.manifest.read_text()
    project("init", "--from", "pixi.lock")
    project("lock", "--check")
    project("install", "--locked")
    assert installed(project.root / ".pixi/envs/default") == stems(locked(sent))

    project("init", "--gpu", "a100")
    assert locked(project.lock) == locked(sent)
    assert json.loads(project("info", "--json").stdout)["toolchain"]["archs"] == ["8.0"]
    assert changed(project("update", "--json")) == [("left-pad", "1.0", "2.0")]
    assert changed(project("remove", "left-pad", "--json")) == [("left-pad", "2.0", None)]


@pytest.mark.parametrize("kind", ["conda-lock", "explicit"])
def test_an_export_comes_back_as_the_same_lock(project, sent, tmp_path, kind):
    project("init", "--from", sent, "--gpu", "h100")
    exported = tmp_path / "exported"
    exported.write_bytes(project("export", kind).stdout.replace("\n", "\r\n").encode("utf-8-sig"))
    project("init", again := tmp_path / "again", "--from", exported, "--gpu", "h100")
    assert (again / "pixi.lock").read_text() == sent.read_text()
    assert (again / "pixi.toml").read_text().replace("again", "project") == (
        project.manifest.read_text()
    )

    digest = next(iter(locked(sent).values()))
    exported.write_text(exported.read_text("utf-8-sig").replace(digest, "0" * 64))
    assert digest in project.refuses("init", tmp_path / "third", "--from", exported)
    assert not (tmp_path / "third").exists()


def test_the_categories_of_conda_lock_become_environments(project, sent, tmp_path):
    project("init", first := tmp_path / "first", "--from", sent)
    data = yaml.safe_load(project("export", "conda-lock", cwd=first).stdout)
    for entry in data["package"]:
        del entry["hash"]["sha256"]
        entry["category"] = {"left-pad": "My_Tools", "ninja": "dev"}.get(entry["name"], "main")
    (project.root / "conda-lock.yml").write_text(yaml.safe_dump(data))
    project("init", "--from", "conda-lock.yml")
    assert locked(project.lock, "my-tools") == locked(sent)
    assert stems(locked(sent).keys() - locked(project.lock)) == {"left-pad-1.0-h0_0"}
    assert project("run", "--locked", "-e", "my-tools", "left-pad").stdout == "padded 1.0\n"


def test_several_environments_and_platforms_of_plain_pixi(pixi, project, tmp_path):
    arm = {"platform": "linux-aarch64"}
    packages = [
        *standard_packages(),
        *basics(**arm),
        *gcc("13.3.0", **arm),
        *torch("2.13.0", **arm),
    ]
    packages += [Package("python", "3.12.7", platform="osx-arm64")]
    packages += [Package("hen", "1", depends=["egg"]), Package("egg", "1", depends=["hen"])]
    channel = Channel(tmp_path / "channel", packages)
    extra = Channel(tmp_path / "extra", [Package("left-pad", "0.5", platform="noarch")])
    theirs = lock_with_pixi(
        pixi,
        project,
        tmp_path / "theirs",
        f"""
        [workspace]
        channels = ["{channel.url}"]
        platforms = ["linux-64", "linux-aarch64", "osx-arm64"]
        channel-priority = "disabled"
        solve-strategy = "lowest"
        [dependencies]
        python = "3.12.*"
        [feature.cpu.target.linux.dependencies]
        pytorch = {{ version = "2.13.*", build = "cpu*" }}
        [feature.cpu.target.linux-64.dependencies]
        gxx_linux-64 = "13.*"
        [feature.cpu.target.linux-aarch64.dependencies]
        gxx_linux-aarch64 = "13.*"
        [feature.gpu]
        platforms = ["linux-64"]
        system-requirements = {{ cuda = "12" }}
        [feature.gpu.dependencies]
        {TOOLCHAIN}
        [feature.test.dependencies]
        hen = "*"
        [feature.lint]
        channels = ["{extra.url}"]
        dependencies = {{ left-pad = "0.5.*" }}
        [environments]
        default = ["cpu"]
        gpu = ["gpu"]
        test = ["gpu", "test"]
        lint = {{ features = ["lint"], no-default-feature = true }}
        """,
    )
    result = project("init", "--from", theirs, "--gpu", "h100")
    assert "for pixi alone: lint" in result.stderr
    assert "lacks `gxx ==13.3.0`" in result.stderr
    assert project.lock.read_bytes() == theirs.read_bytes()
    project("lock", "--check")
    text = project.manifest.read_text()
    assert 'test = ["test", "toolchain-gpu"]' in text
    assert ("egg" in text) != ("hen =" in text)
    assert json.loads(project("info", "-e", "test", "--json").stdout)["toolchain"]["archs"] == [
        "9.0"
    ]
    assert changed(project("add", "-e", "gpu", "left-pad", "--json")) == [("left-pad", None, "1.0")]

    project("init", alone := tmp_path / "alone", "--from", theirs, "-e", "test")
    assert locked(alone / "pixi.lock") == locked(theirs, "test")
    project("init", one := tmp_path / "one", "--from", theirs, "--platform", "linux-aarch64")
    assert "linux-64/" not in (one / "pixi.lock").read_text()
    assert "did you mean `test`" in project.refuses("init", "x", "--from", theirs, "-e", "tset")


def test_a_lock_of_format_6_is_kept_as_it_is(project, sent):
    text = re.sub(r"version: 7\nplatforms:\n(- .*\n)+", "version: 6\n", sent.read_text())
    project.lock.write_text(text)
    project("init", "--from", "pixi.lock")
    project("lock", "--check")
    assert project("run", "--locked", "left-pad").stdout == "padded 1.0\n"
    assert project.lock.read_text() == text


@pytest.mark.parametrize(
    ("dependencies", "problem", "way_on"),
    [
        ('left-pad = "*"', "has no toolchain", "without `--from`"),
        ('pytorch = "2.13.*"', "it has no g++", "--torch 2.13 --python 3.12 --cpu"),
        (TOOLCHAIN.replace('libcublas-dev = "*"', ""), "no `libcublas-dev`", "--torch 2.10"),
        (TOOLCHAIN.replace("14.*", "15.*"), "g++ up to 14", "--torch 2.10"),
    ],
    ids=["no-torch", "no-compiler", "no-headers", "compiler-too-new"],
)
def test_an_unsound_toolchain_is_refused(project, by_pixi, dependencies, problem, way_on):
    said = project.refuses("init", "--from", by_pixi(dependencies))
    assert problem in said
    assert way_on in said.partition("hint:")[2]
    assert not list(project.root.iterdir())


def test_flags_that_the_lock_cannot_follow_are_refused(project, sent):
    for flags, code, expected in (
        (["--torch", "2.5"], 1, "and not `--torch 2.5`"),
        (["--driver", "470"], 1, "name a target that it suits"),
        (["--glibc", "2.17"], 1, "need glibc 2.28"),
        (["--with", "deepspeed"], 2, "`--with` does not apply"),
    ):
        assert expected in project.refuses("init", "--from", sent, *flags, code=code)


def test_no_file_of_a_workspace_is_replaced(workspace, by_pixi):
    theirs = by_pixi(TOOLCHAIN)
    for source in (theirs, "pixi.lock"):
        assert "pixi.toml` exists already" in workspace.refuses("init", "--from", source)
    workspace.manifest.unlink()
    assert "pixi.lock` exists already" in workspace.refuses("init", "--from", theirs)


def test_a_lock_that_pixi_would_solve_again_leaves_nothing(project, sent):
    sent.write_text(sent.read_text().replace("- python 3.12.*", "- python 3.11.*"))
    assert "python 3.11" in project.refuses("init", "a/b", "--from", sent)
    assert not list(project.root.iterdir())


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("pixi.lock", "", "damaged"),
        ("pixi.lock", "version: 6\n<<<<<<< HEAD\nenvironments:\n", "finish the merge"),
        ("conda-lock.yml", "version: 2\n", "from a newer conda-lock"),
        ("conda-lock.yml", "metadata: {channels: []}\npackage:\n- name: a\n", "has no `manager`"),
        ("conda-lock.yml", "a: [\n", "not valid YAML"),
        ("spec.txt", "@EXPLICIT\nnumpy=1.26\n", "line 2"),
    ],
)
def test_a_damaged_file_is_refused(project, tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    assert problem in project.refuses("init", "--from", tmp_path / name)


def test_every_command_refuses_a_lock_from_a_newer_pixi(workspace, tmp_path):
    workspace("install")
    good = shutil.copy(workspace.lock, tmp_path / "good.lock")
    workspace.lock.write_text(good.read_text().replace("version: 7", "version: 8", 1))
    for command in (
        *("init", "init -e cpu --cpu", "init new --from pixi.lock", f"init --from {good}"),
        *("lock", "lock --check", "add left-pad", "update", "info", "install --frozen"),
        *("run true", "shell-hook", "build", "verify", "cache key", "pack out.tar"),
        *(f"diff {good}", "export explicit --frozen"),
    ):
        assert "has format 8, from a newer pixi" in workspace.refuses(*command.split()), command
