"""The loopback mirror of checked PyPI files."""

from pathlib import Path

from toolpin import files, toml
from toolpin.pixi import pypi_mirror


def test_the_mirror_leaves_channels_and_configured_proxies_as_they_were(tmp_path, opened):
    files.write(
        tmp_path / ".pixi" / "config.toml",
        '[proxy-config]\nhttp = "http://proxy.example.org/"\n'
        'non-proxy-hosts = ["near.example.org"]\n'
        '[mirrors]\n"http://site.example.org/big" = ["http://near.example.org/copy"]\n',
    )
    wheels = {"http://site.example.org/a-1-py3-none-any.whl": tmp_path / "a.whl"}
    conda = [f"http://site.example.org/{name}/noarch/b-1-0.conda" for name in ("own", "big")]
    with pypi_mirror.serving(wheels, conda, opened.connection.config, {}) as variables:
        mirrors = toml.loads(Path(variables["PIXI_HOME"], "config.toml").read_text())["mirrors"]
    assert pypi_mirror.ADDRESS in mirrors.pop("http://site.example.org/")[0]
    assert mirrors == {
        "http://site.example.org/own/noarch/": ["http://site.example.org/own/noarch/"],
        "http://site.example.org/big/noarch/": ["http://near.example.org/copy/noarch/"],
    }
    assert variables["http_proxy"] == "http://proxy.example.org/"
    assert variables["NO_PROXY"] == f"near.example.org,{pypi_mirror.ADDRESS}"
