"""toolpin's own downloads."""

import gc
import itertools
import ssl

import pytest
import trustme
from support.server import serve

from toolpin.errors import ToolpinError
from toolpin.system.network.download import Download, fetch


def test_several_failed_downloads_are_one_failure(tmp_path, caplog, opened):
    work = [Download(f"gone-{n}.whl", None, tmp_path / "store" / str(n)) for n in range(3)]
    with pytest.raises(ToolpinError, match="is missing"):
        fetch(work, opened.connection, "Downloading")
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_a_login_goes_only_to_its_own_origin(opened):
    text = '[pypi-options]\nindex-url = "https://me:secret@index.example.org/simple"'
    opened.manifest_path.write_text(text)
    urls = [
        "https://index.example.org/a.whl",
        "http://index.example.org/a.whl",
        "https://b.example.org/a.whl",
    ]
    sent = [*map(opened.connection.with_login, urls)]
    assert sent == ["https://me:secret@index.example.org/a.whl", *urls[1:]]


def test_a_stalled_download_is_started_again_and_then_given_up(tmp_path, opened, monkeypatch):
    monkeypatch.setenv("TOOLPIN_HTTP_TIMEOUT", "0.5")
    (tmp_path / "a.whl").write_bytes(data := bytes(100_000))
    with serve(tmp_path, lambda request: next(faults, None)) as server:
        work = [Download(f"{server.url}/a.whl", None, tmp_path / "store" / "a.whl")]
        faults = itertools.repeat("stall")
        with pytest.raises(ToolpinError, match=r"sent nothing for 0\.5 s"):
            fetch(work, opened.connection, "Downloading")
        faults = iter(["stall"])
        fetch(work, opened.connection, "Downloading")
    assert work[0].path.read_bytes() == data


@pytest.fixture
def download(tmp_path, opened):
    (tmp_path / "a.whl").write_bytes(b"a wheel")

    def run(server):
        work = Download(f"{server.url}/a.whl", None, tmp_path / "store" / "a.whl")
        fetch([work], opened.connection, "Downloading")
        return work.path.read_bytes()

    return run


def test_the_hint_for_an_untrusted_certificate_works(tmp_path, download, monkeypatch):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    (authority := trustme.CA()).issue_cert("127.0.0.1").configure_cert(context)
    with serve(tmp_path, tls=context) as server:
        with pytest.raises(ToolpinError, match="TLS certificate") as failure:
            download(server)
        assert "`SSL_CERT_FILE`" in failure.value.hint
        authority.cert_pem.write_to_path(tmp_path / "site.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site.pem"))
        assert download(server) == b"a wheel"


@pytest.mark.parametrize(("status", "attempts"), [(429, 12), (503, 5), (500, 3), (404, 1)])
def test_a_busy_server_gets_more_attempts(tmp_path, download, monkeypatch, status, attempts):
    monkeypatch.setattr("toolpin.system.network.download._LONGEST_PAUSE", 0)
    with serve(tmp_path, lambda request: next(faults, None)) as server:
        faults = iter([status] * attempts)
        with pytest.raises(ToolpinError, match=str(status)):
            download(server)
        assert len(server.requests) == attempts
        faults = iter([status] * (attempts - 1))
        assert download(server) == b"a wheel"
