"""`toolpin export`, and what the real conda-lock and micromamba make of it."""

import hashlib
import re
import subprocess
import zipfile

import pytest
import yaml
from support.channel import Channel, standard_packages
from support.doctor import fetch
from support.locks import installed, locked, stems
from support.server import serve

from toolpin.credentials import public

pytestmark = pytest.mark.xdist_group("export")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return fetch(tmp_path_factory.mktemp("programs"), "conda-lock", "micromamba") / "bin"


@pytest.fixture
def run(programs, outer_environment, tmp_path):
    def run(program, *arguments):
        own = {"HOME": str(tmp_path), "MAMBA_ROOT_PREFIX": str(tmp_path / "mamba")}
        if bundle := outer_environment.get("SSL_CERT_FILE"):  # micromamba has its own setting.
            own["MAMBA_SSL_VERIFY"] = bundle
        result = subprocess.run(
            [programs / program, *arguments],
            cwd=tmp_path,
            env={**outer_environment, **own},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.fixture
def index(tmp_path):
    """`plain` requires `base`, and `base` requires torch."""
    for name, needs in (("plain", "base>=1"), ("base", "torch")):
        (folder := tmp_path / "index" / name).mkdir(parents=True)
        with zipfile.ZipFile(wheel := folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
            metadata = (
                f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: {needs}\n"
            )
            tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            for file, text in (("METADATA", metadata), ("WHEEL", tags), ("RECORD", "")):
                archive.writestr(f"{name}-1.0.dist-info/{file}", text)
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        (folder / "index.html").write_text(f'<a href="{wheel.name}#sha256={digest}">{name}</a>')
    with serve(tmp_path / "index") as server:
        yield server


@pytest.mark.e2e
def test_both_installers_give_the_locked_packages(project, index, run, programs, tmp_path):
    packages = [one for one in standard_packages() if one.name not in ("python", "setuptools")]
    channel = Channel(tmp_path / "channel", packages)
    # A real Python and pip around the made-up toolchain.
    project("init", "-c", channel.url, "-c", "conda-forge", "--cpu")
    project.edit("[tasks]", f'[pypi-options]\nindex-url = "{index.url}"\n\n[tasks]\nhi = "true"')
    project("add", "--pypi", "plain")
    expected = locked(project.lock)

    result = project("export", "explicit")
    said = " ".join(result.stderr.split())
    assert "PyPI packages are not exported: base, plain" in said
    assert "activation variables: CC, CXX" in said
    assert "tasks: hi" in said
    (tmp_path / "spec.txt").write_text(result.stdout)
    run("micromamba", "create", "--yes", "--prefix", tmp_path / "one", "--file", "spec.txt")
    assert installed(tmp_path / "one") == stems(expected)

    result = project("export", "conda-lock")
    assert "plain" not in result.stderr
    (tmp_path / "conda-lock.yml").write_text(result.stdout)
    run("conda-lock", "install", "--conda", programs / "micromamba", "--prefix", tmp_path / "two")
    assert installed(tmp_path / "two") == stems(expected)
    site = tmp_path / "two/lib/python3.12/site-packages"
    assert (site / "plain-1.0.dist-info").is_dir()
    assert (site / "base-1.0.dist-info").is_dir()

    # And back, from what each tool writes.
    run("conda-lock", "render", "--kind", "explicit")
    for source in (project.lock, tmp_path / "conda-lock.yml", tmp_path / "conda-linux-64.lock"):
        project("init", again := tmp_path / f"from-{source.name}", "--from", source)
        assert locked(again / "pixi.lock") == expected
        # An explicit file does not say that `plain` needs `base`.
        listed = 'base = "*"\n' if "linux-64" in source.name else ""
        assert f'[pypi-dependencies]\n{listed}plain = "*"\n\n' in (again / "pixi.toml").read_text()
    project("install", "--locked", cwd=tmp_path / "from-conda-lock.yml")
    assert list(tmp_path.glob("from-conda-lock.yml/.pixi/envs/*/lib/*/site-packages/base-1.0*"))


def test_a_stale_lock_is_exported_only_with_frozen(workspace):
    workspace.edit("[dependencies]", '[dependencies]\nleft-pad = "*"')
    assert "out of date" in workspace.refuses("export", "explicit")
    result = workspace("export", "explicit", "--frozen")
    lines = result.stdout.partition("@EXPLICIT\n")[2].splitlines()
    assert dict(line.split("#") for line in lines) == locked(workspace.lock)
    order = [line.rpartition("/")[2].rsplit("-", 2)[0] for line in lines]
    assert order.index("python") < order.index("pytorch")
    assert "GPU architectures: 9.0" in result.stderr
    assert "names folders of this machine" in result.stderr
    assert "no platform" in workspace.refuses("export", "explicit", "--frozen", "--platform", "x")


def test_credentials_and_local_paths_stay_behind(workspace, channel):
    text = workspace.lock.read_text().replace(channel.url, str(channel.folder))
    text = text.replace(str(channel.folder), "https://me:hunter2@example.org/c")
    commit = "1" * 40
    extra = {"./mine": "mine", f"git+https://example.org/a.git?branch=main#{commit}": "a"}
    listed = "".join(f"      - pypi: {place}\n" for place in extra)
    text = re.sub(r"^packages:\n", lambda found: listed + found[0], text, flags=re.MULTILINE)
    text += "".join(f"- pypi: {at}\n  name: {name}\n  version: '1'\n" for at, name in extra.items())
    workspace.lock.write_text(text)
    result = workspace("export", "conda-lock", "--frozen")
    assert "hunter2" not in result.stdout + result.stderr
    assert "credentials" in result.stderr
    assert "are not exported: mine" in result.stderr
    pip = [one for one in yaml.safe_load(result.stdout)["package"] if one["manager"] == "pip"]
    assert [one["source"]["url"] for one in pip] == [f"git+https://example.org/a.git@{commit}"]


@pytest.mark.parametrize(
    ("url", "clean"),
    [
        ("https://a:b@c@example.org/x.conda", "https://example.org/x.conda"),
        ("https://example.org/t/ab-12345678/c/x.conda", "https://example.org/c/x.conda"),
        ("https://example.org/x.whl?Expires=1&X-Amz-Signature=f#a", "https://example.org/x.whl#a"),
        ("git+ssh://git@example.org/a?rev=v1#f", "git+ssh://git@example.org/a?rev=v1#f"),
        ("git+ssh://git:pw@example.org/a", "git+ssh://git@example.org/a"),
    ],
)
def test_what_counts_as_a_credential(url, clean):
    assert public(url) == clean
