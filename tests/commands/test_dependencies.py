"""add, remove, update, lock and matrix."""

import base64
import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from support.channel import Channel, Package, standard_packages, torch
from support.server import serve


def toolchain(project, *flags):
    return json.loads(project("info", "--json", *flags).stdout)["toolchain"]


@pytest.fixture
def growing(project, tmp_path):
    """The channel of a locked project; a test can add to it."""
    channel = Channel(tmp_path / "channel", standard_packages())
    project("init", "-c", channel.url, "--gpu", "h100")
    return channel


def test_add_and_remove_undo_each_other(workspace):
    before = workspace.files()
    added = workspace("add", "left-pad<2").stdout.split()
    assert added == ["default", "(linux-64)", "+", "conda", "left-pad", "1.0"]
    assert workspace("run", "left-pad").stdout == "padded 1.0\n"
    workspace("remove", "Left_Pad")
    assert workspace.files() == before


@pytest.mark.parametrize(
    ("command", "code", "cause", "step"),
    [
        (["add", "needs-old-torch"], 1, "clashes with the dependency", "init --torch 2.5"),
        (["add", "left-pad", "right-pad"], 1, "has no package `right-pad`", "--pypi"),
        (["add", "compute-sanitizer"], 1, "has no package", "`toolpin add cuda-sanitizer-api`"),
        (["add", "pytorch=2.5"], 1, "part of the toolchain", "toolpin init --torch '2.5'"),
        (["add", "--pypi", "torch"], 1, "part of the toolchain", "toolpin init --torch"),
        (["add", "--pypi", "nvidia-cublas-cu12"], 1, "second CUDA runtime", "leave it out"),
        (["add", "--pypi", "./nowhere"], 1, "not a Python package", "check the path"),
        (["add", "--pypi", "a b c"], 2, "not a PyPI requirement", "name==1.2"),
        (["add", "--pypi", "a @ https://me:pw@example.org/a"], 2, "***@example.org", "netrc"),
        (["add", "left-pad>>1"], 2, "not a conda dependency", "name>=1.2"),
        (["remove", "gxx"], 1, "part of the toolchain", "--gcc"),
        (["remove", "left-pad"], 1, "is not a dependency", "manifest"),
        (["update", "ninjaa"], 1, "is not in the lock", "did you mean `ninja`?"),
    ],
)
def test_a_change_that_cannot_be_made_changes_nothing(workspace, command, code, cause, step):
    said = workspace.refuses(*command, code=code)
    assert cause in said
    assert step in said


def test_a_debugger_is_no_new_toolchain(project, growing):
    def key():
        return project("run", "printenv", "TOOLPIN_TOOLCHAIN_KEY").stdout

    debugger = Package("cuda-gdb", "12.9", depends=["python", "cuda-version", "liblzma-devel >=5"])
    growing.add([debugger, Package("liblzma-devel", "5.8"), Package("libcurand-dev", "10.3")])
    before = key()
    project("add", "cuda-gdb")
    assert key() == before
    project("add", "libcurand-dev")
    assert key() != before


def test_update_moves_the_toolchain_within_the_request(project, growing):
    project("add", "left-pad")
    growing.add([*torch("2.11.0", "12.9"), Package("left-pad", "3.0")])
    before = project.files()
    project("lock", "--check")
    project("lock")
    preview = project("update", "--dry-run").stdout
    assert project.files() == before
    first = preview.splitlines()[1].split(maxsplit=3)
    assert first == ["~", "toolchain", "torch", "2.10.0 (CUDA 12.9) -> 2.11.0 (CUDA 12.9)"]

    [change] = json.loads(project("update", "left-pad", "--json").stdout)["changes"]
    assert (change["name"], change["old"], change["new"]) == ("left-pad", "2.0", "3.0")
    assert toolchain(project)["torch"] == "2.10.0"
    project("update")
    assert (toolchain(project)["torch"], toolchain(project)["archs"]) == ("2.11.0", ["9.0"])


def test_check_fails_on_a_stale_lock_and_writes_nothing(workspace):
    workspace.edit("[dependencies]", '[dependencies]\nleft-pad = "*"')
    assert "does not satisfy the manifest" in workspace.refuses("lock", "--check")
    workspace.lock.unlink()
    assert "is missing" in workspace.refuses("lock", "--check")
    workspace("lock")
    workspace("lock", "--check")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"==14.3.0"', '"==15.2.0"', "accepts g++ up to 14"),
        ('"cuda129*"', '"cpu*"', "is a CPU build"),
        ('libcublas-dev = "*"', "", "it has no `libcublas-dev`"),
        ('_LIST = "9.0"', '_LIST = "3.7"', "cannot build for architecture 3.7"),
        ("format = 2", 'format = 2\ndriver = "515"', "needs driver 525.60.13"),
    ],
)
def test_check_fails_on_hand_edits_that_break_a_rule(workspace, pixi, old, new, cause):
    workspace.edit(old, new)
    subprocess.run([pixi, "lock"], cwd=workspace.root, check=True, capture_output=True)
    assert cause in workspace.refuses("lock", "--check")


def test_lock_follows_an_edited_request(workspace):
    workspace.edit("format = 2", "format = 2\npython = 3.11")
    workspace("lock")
    assert toolchain(workspace)["torch"] == "2.5.1"


def test_several_toolchains_share_the_users_tables(workspace):
    workspace("init", "-e", "cpu", "--cpu")
    workspace("init", "-e", "old", "--torch", "2.5", "--gpu", "v100")
    workspace("add", "left-pad")
    workspace("add", "-e", "old", "needs-old-torch")
    found = {name: toolchain(workspace, "-e", name) for name in ("default", "cpu", "old")}
    assert {name: (one["torch"], one["archs"]) for name, one in found.items()} == {
        "default": ("2.10.0", ["9.0"]),
        "cpu": ("2.13.0", []),
        "old": ("2.5.1", ["7.0"]),
    }
    script = "left-pad; gcc; toolpin run -e cpu sh -c 'gcc; echo ${CUDA_HOME-none}'"
    output = workspace("run", "-e", "old", "sh", "-c", script).stdout
    assert output.splitlines() == ["padded 2.0", "gcc 13.3.0", "gcc 15.2.0", "none"]
    assert "add `-e old`" in workspace.refuses("remove", "needs-old-torch")
    workspace("lock", "--check")


def test_another_platform_is_locked_from_here(project, tmp_path):
    from support import channel as fake

    arm = "linux-aarch64"
    packages = [*fake.basics(platform=arm), *fake.gcc("14.3.0", arm)]
    packages += [*fake.cuda("12.9.86", platform=arm), *torch("2.9.1", "12.9", platform=arm)]
    channel = Channel(tmp_path / "channel", [*standard_packages(), *packages])
    project("init", "-c", channel.url, "--cpu")
    project("init", "-e", "grace", "--platform", "arm64", "--gpu", "gh200")
    assert toolchain(project, "-e", "grace")["torch"] == "2.9.1"
    assert "targets/sbsa-linux/include" in project.manifest.read_text()
    assert "this machine is linux-64" in project.refuses("install", "-e", "grace")
    assert project("run", "gcc").stdout == "gcc 15.2.0\n"


def test_matrix_lists_what_fits_the_target(project, channel):
    table = project("matrix", "-c", channel.url, "--gpu", "v100", "--driver", "580").stdout
    assert [line.split()[:5] for line in table.splitlines()[1:]] == [
        ["2.10.0", "CUDA", "12.9", "12.9.86", "14.3.0"],
        ["2.5.1", "CUDA", "12.6", "12.6.85", "13.3.0"],
        ["2.3.1", "CUDA", "12.0", "12.1.105", "12.4.0"],
    ]
    rows = json.loads(project("matrix", "-c", channel.url, "--cpu", "--json").stdout)["toolchains"]
    assert [row["torch"] for row in rows] == ["2.13.0", "2.10.0", "2.5.1"]
    assert "needs driver" in project.refuses("matrix", "-c", channel.url, "--driver", "470")
    assert list(project.root.iterdir()) == []


def test_exclude_newer_holds_the_resolver_back(project, growing):
    growing.add(torch("2.11.0", "12.9", timestamp=1_780_000_000_000))  # 28 May 2026, in the evening
    project.edit("[workspace]", '[workspace]\nexclude-newer = "2026-05-27"')
    project("update")
    assert toolchain(project)["torch"] == "2.10.0"
    project.edit("2026-05-27", "2026-05-28")
    project("update")
    assert toolchain(project)["torch"] == "2.11.0"


def configure(project, text):
    (project.root / ".pixi").mkdir(exist_ok=True)
    (project.root / ".pixi" / "config.toml").write_text(text)


def test_pixis_mirrors_and_credentials_apply(project, channel, tmp_path):
    expected = "Basic " + base64.b64encode(b"me:secret").decode()

    def guard(request):
        return None if request.headers.get("Authorization") == expected else 401

    with serve(tmp_path, lambda request: 500) as origin, serve(channel.folder, guard) as mirror:
        configure(project, f'[mirrors]\n"{origin.url}/" = ["{mirror.url}/"]\n')
        assert "pixi auth login" in project.refuses("init", "-c", origin.url)
        logins = tmp_path / "logins.json"
        login = {"BasicHTTP": {"username": "me", "password": "secret"}}
        logins.write_text(json.dumps({"127.0.0.1": login}))
        project("init", "-c", origin.url, env={"RATTLER_AUTH_FILE": logins})
    assert origin.requests == []
    assert not any(
        b"secret" in content or mirror.url.encode() in content for content in project.files()
    )


def test_pixis_proxy_applies(project, channel, tmp_path):
    with serve(tmp_path, lambda request: 500) as origin:

        def forward(request):
            request.path = request.path.removeprefix(origin.url)

        with serve(channel.folder, forward) as proxy:
            configure(project, f'[proxy-config]\nhttp = "{proxy.url}"\n')
            project("init", "-c", origin.url)
    assert origin.requests == []
    assert f"{origin.url}/linux-64/repodata.json" in proxy.requests


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_change_leaves_both_files(project, channel, outer_environment, number):
    locking, stall, release = threading.Event(), threading.Event(), threading.Event()

    def hold_pixi(request):
        if stall.is_set() and request.headers["User-Agent"].startswith("pixi"):
            locking.set()
            release.wait(30)

    with serve(channel.folder, hold_pixi) as server:
        project("init", "-c", server.url)
        before = project.files()
        stall.set()
        process = subprocess.Popen(
            [sys.executable, "-m", "toolpin", "init", "--torch", "2.5"],
            cwd=project.root,
            env={**outer_environment, **project.variables},
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert locking.wait(60)
        os.killpg(process.pid, number)
        assert b"Traceback" not in process.communicate()[1]
        assert project.files() == before
        release.set()
        project("init", "--torch", "2.5")


def test_what_is_added_or_removed_for_one_environment_stays_there(workspace):
    workspace("init", "-e", "cpu", "--cpu")
    changes = json.loads(workspace("add", "-e", "default", "left-pad=1", "--json").stdout)
    assert [one["environment"] for one in changes["changes"]] == ["default"]
    said = workspace.refuses("add", "left-pad=2")
    assert "is `left-pad 1.*` and also `left-pad 2.*`" in said
    workspace("remove", "-e", "default", "left-pad")
    workspace("add", "left-pad")
    assert "is shared by" in workspace.refuses("remove", "-e", "cpu", "left-pad")
    assert "init -e cpu --torch" in workspace.refuses("add", "-e", "cpu", "pytorch=2.5")
    assert "is not a channel of" in workspace.refuses("add", "other::left-pad")


def test_an_edited_target_or_preset_is_noticed(workspace):
    text = workspace.manifest.read_text()
    workspace.edit('platform = ["linux-64"]', 'platform = ["linux-aarch64"]')
    assert "no toolchain locked for linux-aarch64" in workspace.refuses("lock", "--check")
    workspace.manifest.write_text(text.replace("format = 2", 'format = 2\nwith = ["colossalai"]'))
    assert "does not match `with`" in workspace.refuses("lock", "--check")
    workspace.manifest.write_text(text.replace("format = 2", 'format = 2\nglibc = "2.17"'))
    workspace("lock")
    assert toolchain(workspace)["sysroot"] == "2.17"


def test_every_part_of_a_conda_spec_counts(workspace):
    workspace.refuses("add", "left-pad[build_number=7]")
    assert "`nosuch` is not a channel" in workspace.refuses("add", "left-pad[channel=nosuch]")
    workspace("add", "left-pad[build_number=0]")
    assert 'build-number = "==0"' in workspace.manifest.read_text()


@pytest.mark.parametrize(
    ("name", "flag"), [("gxx_linux-aarch64", "--gcc"), ("sysroot_linux-aarch64", "--glibc")]
)
def test_the_toolchains_packages_for_arm_are_known(workspace, name, flag):
    assert f"toolpin init {flag}" in workspace.refuses("add", name)


def test_format_1_stays_until_the_toolchain_changes(workspace):
    workspace.edit("format = 2", "format = 1")
    before = workspace.manifest.read_text()
    for command in ("init", "lock", "update"):
        workspace(command)
        assert workspace.manifest.read_text() == before, command
    workspace("init", "--gpu", "a100")
    assert "format = 2" in workspace.manifest.read_text()
