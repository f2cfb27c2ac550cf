"""Finding the indexes in the settings of pip, uv and pixi."""

import os

import pytest

from toolpin.errors import ToolpinError
from toolpin.tools.uv import user_settings
from toolpin.tools.uv.user_indexes import UserIndexes

A, B, C = (f"https://example.org/{name}" for name in "abc")
PIP, UV = f"[global]\nindex-url = {A}\n", f'index-url = "{A}"\n'


@pytest.fixture
def found(tmp_path, monkeypatch):
    """The indexes that these files and variables give, less those of this machine's `/etc`."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "PIXI_"))]:
        monkeypatch.delenv(name)
    places = {"HOME": "home", "XDG_CONFIG_HOME": "user", "XDG_CONFIG_DIRS": "system"}
    for name, folder in (places | {"VIRTUAL_ENV": "venv"}).items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    monkeypatch.chdir(tmp_path)

    def read(files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        indexes = user_settings.read(tmp_path / "a" / "project")
        return [(one.kind, one.url) for one in indexes if not one.origin.startswith("/etc/")]

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((f"{one}/pip.conf", PIP) for one in ("home/.pip", "user/pip", "venv")),
        *((f"{one}/uv.toml", UV) for one in ("system/uv", "user/uv", "a", "a/project")),
        ("system/pip/pip.conf", f"[install]\nindex_url: {A}\n"),
        ("a/project/pyproject.toml", f'[[tool.uv.index]]\nurl = "{A}"\ndefault = true\n'),
        ("a/pyproject.toml", f"[tool.uv.pip]\n{UV}"),
    ],
)
def test_each_file_counts_unless_it_is_turned_off(found, name, text):
    assert found({name: text}) == [("index", A)]
    assert found(PIP_CONFIG_FILE=os.devnull, UV_NO_CONFIG="1") == []


@pytest.mark.parametrize("folder", ["home/.pixi", "user/pixi", "a/project/.pixi"])
def test_pixis_files_count(found, folder):
    text = f'[pypi-config]\n{UV}extra-index-urls = ["{B}"]\n'
    assert found({f"{folder}/config.toml": text}) == [("index", A), ("extra", B)]


def test_pips_later_value_replaces_the_earlier(found):
    files = {"user/pip/pip.conf": f"[install]\nextra-index-url =\n  {A}\n  {B}\n"}
    files["venv/pip.conf"] = f"[global]\nextra-index-url = {C}\n"
    assert found(files) == [("extra", A), ("extra", B)]
    assert found({"named": "[global]\n"}, PIP_CONFIG_FILE="named") == [("extra", C)]
    assert found(PIP_EXTRA_INDEX_URL=B, PIP_INDEX_URL="") == [("extra", B)]


def test_uvs_lists_add_up(found, tmp_path):
    text = f'{UV}find-links = ["w"]\nindex = [{{url = "{B}"}}, {{url = "{A}", explicit = true}}]'
    assert found({"user/uv/uv.toml": text}, UV_DEFAULT_INDEX=C, UV_INDEX=f"team={C}/x") == [
        *(("index", C), ("extra", f"{C}/x"), ("extra", B)),
        ("links", (tmp_path / "user/uv/w").as_uri()),
    ]


def test_logins_are_kept_apart_and_torchs_index_is_left_out(found, tmp_path):
    variables = {"UV_INDEX_MY_TEAM_USERNAME": "me", "UV_INDEX_MY_TEAM_PASSWORD": "made/up"}
    variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": "http://you:madeup@example.org"}
    found(UV_INDEX=f"my-team={A} {B}/whl/cu124", **variables)
    own = UserIndexes(tmp_path, lambda: [C])
    assert own.for_lock({}) == {"index-url": "http://example.org", "extra-index-urls": [A]}
    assert own.logins == {"https://example.org": "me:made%2Fup", "http://example.org": "you:madeup"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("user/pip/pip.conf", "password = madeup"),
        ("user/pip/pip.conf", "[global]\nmadeup"),
        ("user/pip/pip.conf", "[global]\nindex-url = http://[madeup"),
        ("user/pip/pip.conf", '[global]\nextra-index-url = "https://me:madeup@example.org"'),
        ("user/uv/uv.toml", "index = [1]"),
        ("user/uv/uv.toml", "index-url = 1"),
        ("user/uv/uv.toml", "index-url = madeup"),
    ],
)
def test_a_broken_file_is_named_and_not_quoted(found, tmp_path, name, text):
    with pytest.raises(ToolpinError, match=name) as failure:
        found({name: text})
    assert "madeup" not in failure.value.message
    assert UserIndexes(tmp_path, list).logins == {}
