"""Indexes with their own certificates or a keyring."""

import base64
import os
import ssl

import pytest
import trustme
from support.index import publish, wheel
from support.server import serve

real = [pytest.mark.e2e, pytest.mark.xdist_group("pypi")]


@pytest.fixture
def folder(tmp_path):
    publish(tmp_path / "index", [wheel("plain", "1.0", files={"plain.py": "print('hello')"})])
    return tmp_path / "index"


@pytest.fixture
def untrusted():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    return context


def configure(project, line):
    (project.root / ".pixi").mkdir(exist_ok=True)
    (project.root / ".pixi/config.toml").write_text(f"[pypi-config]\n{line}\n")


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_an_insecure_host_is_allowed_as_in_pixi(folder, with_python, untrusted):
    with serve(folder, tls=untrusted) as server:
        project = with_python(server)
        assert "TLS certificate" in project.refuses("add", "--pypi", "plain")
        configure(project, 'allow-insecure-host = ["127.0.0.1"]')
        project("add", "--pypi", "plain")
        assert project("run", "python", "-m", "plain").stdout == "hello\n"


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_a_users_name_and_a_keyring_log_in(folder, with_python, tmp_path, no_gpu):
    (keyring := tmp_path / "bin" / "keyring").parent.mkdir()
    keyring.write_text('#!/bin/sh\n[ "$3" = oauth2accesstoken ] && echo "s3/cret"\n')
    keyring.chmod(0o755)
    login = "Basic " + base64.b64encode(b"oauth2accesstoken:s3/cret").decode()
    variables = {"PATH": os.pathsep.join([str(keyring.parent), no_gpu])}
    with serve(
        folder, lambda one: None if one.headers["Authorization"] == login else 401
    ) as server:
        server.url = server.url.replace("://", "://oauth2accesstoken@")
        project = with_python(server)
        configure(project, 'keyring-provider = "subprocess"')
        project("add", "--pypi", "plain", env=variables)
        assert project("run", "python", "-m", "plain", env=variables).stdout == "hello\n"
    assert "oauth2accesstoken:" not in project.lock.read_text()
