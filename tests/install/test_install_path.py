"""The parts of locking and installing that races, terminals and odd servers reach."""

import fcntl
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from toolpin import files, interrupts, toml
from toolpin.errors import ToolpinError
from toolpin.install import pypi_files
from toolpin.manifest.model import Manifest
from toolpin.network import download, timeout
from toolpin.network.download import Download
from toolpin.pixi import pypi_mirror


@pytest.fixture
def plain_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    for name in ("PIXI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))


def test_a_drawing_progress_bar_does_not_hide_a_stall(monkeypatch):
    monkeypatch.setenv("TOOLPIN_HTTP_TIMEOUT", "0.1")
    monkeypatch.setattr(timeout.Watch, "_waits_on_network", lambda self: True)
    watch, deadline = timeout.Watch(os.getpid()), time.monotonic() + 10
    with open(os.devnull, "wb", buffering=0) as terminal:
        while not watch.has_stalled():
            assert time.monotonic() < deadline
            terminal.write(bytes(8192))
            time.sleep(0.02)


def test_signals_wait_for_the_block_whichever_thread_gets_them():
    finished = threading.Event()
    (other := threading.Thread(target=finished.wait)).start()

    def write():
        with interrupts.deferred():
            signal.pthread_kill(other.ident, signal.SIGINT)
            time.sleep(0.05)
            finished.set()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write()
        assert finished.is_set()
    finally:
        finished.set()
        signal.signal(signal.SIGINT, before)


def test_drafts_differ_within_one_process_id_and_fit_a_long_name(tmp_path):
    path = tmp_path / ("n" * 255)
    assert files.draft_of(path) != files.draft_of(path)
    files.write(path, "text", mode=0o600)
    assert (os.listdir(tmp_path), path.stat().st_mode & 0o777) == ([path.name], 0o600)


def test_several_failed_downloads_are_one_failure(tmp_path, caplog, plain_settings):
    work = [Download(f"gone-{n}.whl", None, tmp_path / "store" / str(n)) for n in range(3)]
    with pytest.raises(ToolpinError, match="is missing"):
        download.fetch(work, tmp_path, "Downloading")
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_a_login_goes_only_to_its_own_origin(tmp_path):
    text = '[pypi-options]\nindex-url = "https://me:secret@index.example.org/simple"'
    urls = [
        "https://index.example.org/a.whl",
        "http://index.example.org/a.whl",
        "https://b.example.org/a.whl",
    ]
    work = [Download(url, None, tmp_path) for url in urls]
    sent = [one.url for one in pypi_files.with_logins(Manifest(tmp_path / "pixi.toml", text), work)]
    assert sent == ["https://me:secret@index.example.org/a.whl", *urls[1:]]


def test_the_courier_leaves_channels_and_configured_proxies_as_they_were(tmp_path, plain_settings):
    files.write(
        tmp_path / ".pixi" / "config.toml",
        '[proxy-config]\nhttp = "http://proxy.example.org/"\n'
        'non-proxy-hosts = ["near.example.org"]\n'
        '[mirrors]\n"http://site.example.org/big" = ["http://near.example.org/copy"]\n',
    )
    wheels = {"http://site.example.org/a-1-py3-none-any.whl": tmp_path / "a.whl"}
    conda = [f"http://site.example.org/{name}/noarch/b-1-0.conda" for name in ("own", "big")]
    with pypi_mirror.serving(wheels, conda, tmp_path, {}) as variables:
        mirrors = toml.loads(Path(variables["PIXI_HOME"], "config.toml").read_text())["mirrors"]
    assert pypi_mirror.ADDRESS in mirrors.pop("http://site.example.org/")[0]
    assert mirrors == {
        "http://site.example.org/own/noarch/": ["http://site.example.org/own/noarch/"],
        "http://site.example.org/big/noarch/": ["http://near.example.org/copy/noarch/"],
    }
    assert variables["http_proxy"] == "http://proxy.example.org/"
    assert variables["NO_PROXY"] == f"near.example.org,{pypi_mirror.ADDRESS}"


def test_an_edit_while_an_install_waits_is_not_stamped_as_installed(workspace, outer_environment):
    (cache := Path(workspace.variables["PIXI_CACHE_DIR"])).mkdir(exist_ok=True)
    with (cache / "toolpin.lock").open("w") as cleaning:
        fcntl.flock(cleaning, fcntl.LOCK_EX)
        install = subprocess.Popen(
            [sys.executable, "-m", "toolpin", "install"],
            cwd=workspace.root,
            env=outer_environment | workspace.variables,
            stderr=subprocess.PIPE,
        )
        assert b"Waiting" in install.stderr.readline()
        workspace.edit("[tasks]", '[activation.env]\nLATE = "yes"\n[tasks]')
    install.communicate()
    assert workspace("run", "printenv", "LATE").stdout == "yes\n"


@pytest.mark.parametrize("name", ["./chan", "../chan"])
def test_a_relative_channel_is_locked_at_its_real_place(project, channel, name):
    project.root.rmdir()
    project.root = project.root.with_name("me@site: 1+1")
    project.root.mkdir()
    (project.root / name).symlink_to(channel.folder)
    project.manifest.write_text(f'[workspace]\nname = "w"\nchannels = ["{name}"]\nplatforms = []\n')
    project("init", "--cpu")
    project("add", "left-pad")
    assert "toolpin-stage" not in project.lock.read_text()
    assert project("run", "--locked", "gcc").stdout == "gcc 15.2.0\n"
