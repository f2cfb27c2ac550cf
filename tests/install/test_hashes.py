"""Only the locked file of a package is installed."""

import hashlib
import shutil

import pytest
from support.locks import WRONG_MD5, WRONG_SHA256, rehashed
from support.server import serve

from toolpin.documents.lockfile.model import Lock
from toolpin.errors import ToolpinError
from toolpin.workspace import pypi_files


def test_an_md5_counts_where_the_lock_has_nothing_better(workspace, tmp_path):
    good = workspace.lock.read_text()
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_MD5))
    assert "locked md5 abab" in workspace.refuses("pack", tmp_path / "env.tar")
    assert "locked md5 abab" in workspace.refuses("install")
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", "  md5: {md5}\n"))
    workspace("install")
    # Now that the prefix and the cache have a package of that name.
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_MD5))
    assert "locked md5 abab" in workspace.refuses("install")
    # The cache does not say what SHA-256 it came with.
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_SHA256))
    assert "locked sha256 abab" in workspace.refuses("install")


def test_a_wrong_hash_is_refused_every_time_and_spoils_nothing(workspace):
    workspace("install")
    good = workspace.lock.read_text()
    workspace.lock.write_text(rehashed(good, "cuda-nvcc", WRONG_SHA256))
    for _ in range(2):
        assert "is not the file that was locked" in workspace.refuses("run", "nvcc")
    assert "forbids downloading cuda-nvcc" in workspace.refuses("install", "--offline")
    workspace.lock.write_text(good)
    workspace("verify")
    shutil.rmtree(workspace.root / ".pixi")
    workspace("install", "--offline")


def test_a_package_without_a_hash_is_named(workspace):
    workspace.lock.write_text(rehashed(workspace.lock.read_text(), "cuda-nvcc", ""))
    assert "no hash to check `cuda-nvcc-12.9.86-h0_0`" in workspace("install").stderr


def test_a_wheel_from_an_index_with_only_md5s_is_checked(tmp_path, opened):
    (wheel := tmp_path / "a-1-py3-none-any.whl").write_bytes(b"a wheel")

    def obtain(md5):
        url = f"{server.url}/{wheel.name}"
        text = (
            "version: 6\nenvironments:\n  default:\n    channels: []\n    indexes: []\n"
            f"    packages:\n      linux-64:\n      - pypi: {url}\n"
            f"packages:\n- pypi: {url}\n  name: a\n  version: '1'\n  md5: {md5}\n"
        )
        wanted = pypi_files.of(opened, Lock(text, tmp_path).all()[0])
        pypi_files.obtain(opened.connection, wanted, offline=False)

    with serve(tmp_path) as server:
        for _ in ("cold", "warm"):
            with pytest.raises(ToolpinError, match="locked md5 abab"):
                obtain("ab" * 16)
            obtain(hashlib.md5(b"a wheel").hexdigest())
