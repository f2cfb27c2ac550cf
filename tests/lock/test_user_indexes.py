"""The user's own indexes and logins, with the real uv and pixi."""

import base64
import subprocess
from contextlib import ExitStack

import pytest
from support.index import publish, sdist, wheel
from support.server import serve
from support.wheels import from_pypi

from toolpin import toml
from toolpin.tools.pixi.run import default_index
from toolpin.workspace.model import Workspace

TOKEN = "madeup0123456789"
LOGIN = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
COPY = wheel("plain", "1.0")


@pytest.fixture(scope="session")
def default(tmp_path_factory):
    return default_index(Workspace.at(tmp_path_factory.mktemp("empty")).pixi())


@pytest.fixture
def index(tmp_path):
    """Serve files as an index."""
    with ExitStack() as stack:

        def start(name, *files, needs=None):
            publish(folder := tmp_path / name, files)
            server = stack.enter_context(serve(folder))
            if needs:
                server.fault = lambda one: None if one.headers["Authorization"] == needs else 401
            return server

        yield start


@pytest.fixture
def public(project, index, default, tmp_path):
    """Stands in for the default index, on which a stranger has the name `ours`."""
    server = index("public", COPY, wheel("plain", "2.0"), wheel("ours", "9.0"))
    (tmp_path / "pixi").mkdir()
    (tmp_path / "pixi/config.toml").write_text(f'[mirrors]\n"{default}" = ["{server.url}"]\n')
    project.variables["PIXI_HOME"] = str(tmp_path / "pixi")
    return server


def options(project):
    return toml.read(project.manifest).get("pypi-options", {})


def with_login(server):
    return server.url.replace("://", f"://me:{TOKEN}@")


def test_the_main_index_is_used_and_recorded_without_its_login(workspace, public, index):
    own = index("own", wheel("ours", "1.0"), needs=LOGIN)
    variables = {"PIP_INDEX_URL": with_login(own)}
    said = workspace("add", "--pypi", "ours", env=variables).stderr
    assert "PIP_INDEX_URL" in said
    assert from_pypi(workspace) == {"ours": "1.0"}
    assert options(workspace) == {"index-url": own.url}
    assert TOKEN not in said + repr(workspace.files())
    assert not public.requests
    workspace("lock", "--check")


def test_init_records_the_main_index_alone(project, channel):
    variables = {"UV_DEFAULT_INDEX": "https://example.org/a", "UV_INDEX": "https://example.org/b"}
    project("init", "-c", channel.url, "--cpu", env=variables)
    assert options(project) == {"index-url": "https://example.org/a"}


def test_the_manifests_index_wins(workspace, index):
    named, own = index("named", wheel("ours", "2.0")), index("own", wheel("ours", "3.0"))
    workspace.edit("[tasks]", f'[pypi-options]\nindex-url = "{named.url}"\n[tasks]')
    workspace("add", "--pypi", "ours", env=dict.fromkeys(["PIP_INDEX_URL", "UV_INDEX"], own.url))
    assert from_pypi(workspace) == {"ours": "2.0"}
    assert not own.requests


def test_an_extra_index_is_recorded_once_something_is_taken(workspace, public, index):
    own, unused = index("own", wheel("ours", "1.0")), index("unused", wheel("other", "1.0"))
    workspace.variables["PIP_EXTRA_INDEX_URL"] = f"{unused.url} {own.url}"
    workspace.variables["PIP_FIND_LINKS"] = f"{unused.url}/other/"
    workspace("add", "--pypi", "plain")
    assert "127.0.0.1" not in repr(workspace.files())
    workspace("add", "--pypi", "ours")
    assert from_pypi(workspace) == {"ours": "1.0", "plain": "2.0"}
    assert options(workspace) == {"extra-index-urls": [own.url]}
    assert unused.url not in repr(workspace.files())
    workspace("lock", "--check", env={"PIP_EXTRA_INDEX_URL": "", "PIP_FIND_LINKS": ""})


def test_a_current_lock_stays_as_it_is(workspace, public, index):
    workspace("add", "--pypi", "plain")
    before, own = workspace.files(), index("own", COPY)
    workspace("lock", env={"PIP_INDEX_URL": own.url})
    assert workspace.files() == before
    assert not own.requests


@pytest.mark.parametrize("in_file", [False, True])
def test_the_public_index_is_asked_last(workspace, public, index, default, in_file):
    own = index("own", wheel("ours", "1.0"))
    if in_file:
        lines = f"-i {own.url}\n--extra-index-url {default}\nours\nplain\n"
        (workspace.root / "requirements.txt").write_text(lines)
        workspace("init", "--from", "requirements.txt")
    else:
        variables = {"PIP_INDEX_URL": own.url, "PIP_EXTRA_INDEX_URL": default}
        workspace("add", "--pypi", "ours", "plain", env=variables)
    assert from_pypi(workspace) == {"ours": "1.0", "plain": "2.0"}


def test_a_files_unused_indexes_stay_out(workspace, public, index):
    own, unused = index("own", wheel("ours", "1.0")), index("unused", wheel("other", "1.0"))
    lines = [f"--extra-index-url {one.url}" for one in (unused, own)]
    lines += [f"-f {unused.url}/other/", "ours"]
    (workspace.root / "requirements.txt").write_text("\n".join(lines))
    assert "nothing is taken" in workspace("init", "--from", "requirements.txt").stderr
    assert options(workspace) == {"extra-index-urls": [own.url]}
    assert unused.url not in workspace.lock.read_text()


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"])
def test_a_folders_copies_come_from_the_index_and_its_own_stop(
    workspace, public, tmp_path, variable
):
    files = [COPY, wheel("ours", "1.0"), wheel("only-ours", "1.0")]
    publish(folder := tmp_path / "folder", files)
    for file in files:
        (folder / file.name).write_bytes(file.data)
    workspace.variables[variable] = folder.as_uri()
    workspace("add", "--pypi", "plain")
    assert str(folder) not in repr(workspace.files())
    assert "other machines" in workspace.refuses("add", "--pypi", "only-ours")
    said = workspace.refuses("add", "--pypi", "ours")
    assert "has other files under that name" in said
    workspace("add", "--pypi", said.partition("require `")[2].partition("`")[0])
    assert from_pypi(workspace) == {"ours": "1.0", "plain": "2.0"}


def test_a_strangers_script_does_not_run(workspace, public, tmp_path):
    script = f"open({str(tmp_path / 'ran')!r}, 'w')"
    publish(tmp_path / "public", [sdist("tool", "9.0", {"setup.py": script})])
    publish(tmp_path / "folder", [wheel("tool", "1.0")])
    variables = {"PIP_EXTRA_INDEX_URL": str(tmp_path / "folder")}
    assert "other files" in workspace.refuses("add", "--pypi", "tool", env=variables)
    assert not (tmp_path / "ran").exists()


def test_links_in_the_workspace_are_recorded_by_their_path(workspace, public):
    (workspace.root / "wheels").mkdir()
    (workspace.root / "wheels" / (file := wheel("mine", "1.0")).name).write_bytes(file.data)
    (workspace.root / "uv.toml").write_text('find-links = ["wheels"]')
    workspace("add", "--pypi", "mine", env={"UV_NO_CONFIG": "0"})
    assert options(workspace) == {"find-links": [{"path": "./wheels"}]}
    assert str(workspace.root) not in workspace.lock.read_text()


def test_an_environment_with_its_own_index_keeps_it(workspace, public, index):
    named, own = index("named", wheel("ours", "2.0")), index("own", wheel("ours", "1.0"))
    workspace("init", "-e", "other", "--cpu")
    workspace("add", "-e", "other", "left-pad")
    workspace.edit("[tasks]", f'[feature.other.pypi-options]\nindex-url = "{named.url}"\n[tasks]')
    workspace("add", "--pypi", "ours", env={"PIP_INDEX_URL": own.url})
    assert all(f"{one.url}/ours/" in workspace.lock.read_text() for one in (named, own))
    workspace("lock", "--check")


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        (
            {"PIP_INDEX_URL": "http://127.0.0.1:9/a", "UV_INDEX_URL": "http://127.0.0.1:9"},
            "disagree",
        ),
        ({"PIP_INDEX_URL": "/a/folder"}, "must install on other machines"),
        ({"PIP_NO_INDEX": "1"}, "has `no-index`"),
    ],
)
def test_settings_that_cannot_be_locked_stop(workspace, public, variables, why):
    assert why in workspace.refuses("add", "--pypi", "ours", env=variables)
    workspace("add", "left-pad", env=variables)


@pytest.mark.parametrize(
    ("flags", "header"),
    [(["--token", TOKEN], f"Bearer {TOKEN}"), (["--username=me", f"--password={TOKEN}"], LOGIN)],
)
def test_uv_gets_the_login_of_pixi(workspace, index, pixi, tmp_path, flags, header):
    own = index("own", wheel("ours", "1.0"), needs=header)
    workspace.edit("[tasks]", f'[pypi-options]\nindex-url = "{own.url}"\n[tasks]')
    workspace.variables["HOME"] = str(tmp_path)
    said = workspace.refuses("add", "--pypi", "ours")
    assert "answers 401" in said
    command = f"{said.split('`')[-2]} 127.0.0.1 {' '.join(flags)}"
    variables = {"HOME": str(tmp_path), "PATH": str(pixi.parent)}
    subprocess.run(["/bin/bash", "-c", command], env=variables, check=True)
    workspace("add", "--pypi", "ours")
    assert from_pypi(workspace) == {"ours": "1.0"}


@pytest.mark.parametrize(
    "lines",
    [
        '[pypi-dependencies]\nplain = {{ url = "{url}/plain/{file}?token={token}" }}',
        '[pypi-dependencies]\nplain = {{ url = "{url}/plain/{file}?k={token}" }}',
        '[pypi-dependencies]\nplain = "*"\n[pypi-options]\nindex-url = "{url}?key={token}"',
        '[pypi-dependencies]\nplain = "*"\n[pypi-options]\n'
        'find-links = [{{ url = "{url}/plain/?sig={token}" }}]',
        '[pypi-dependencies]\nplain = "*"\n[pypi-options]\nindex-url = "{url}/signed"',
    ],
)
def test_a_token_in_a_query_reaches_no_lock(workspace, public, index, tmp_path, lines):
    own = index("own", COPY)
    (page := tmp_path / "own/signed/plain/index.html").parent.mkdir(parents=True)
    page.write_text(f'<a href="/plain/{COPY.name}?Expires=1&amp;Signature={TOKEN}">a</a>')
    lines = lines.format(url=own.url, file=COPY.name, token=TOKEN)
    workspace.edit("[tasks]", f"{lines}\n[tasks]")
    said = workspace.refuses("install")
    assert "would be written to `pixi.lock`" in said
    assert TOKEN not in said


def test_a_token_in_a_query_reaches_no_manifest(workspace, public, index):
    url = f"{public.url}/plain/{COPY.name}"
    assert "credentials" in workspace.refuses("add", "--pypi", f"plain @ {url}?token=t", code=2)
    variables = {"PIP_INDEX_URL": f"{index('own', COPY).url}?token={TOKEN}"}
    assert "credentials" in workspace.refuses("add", "--pypi", "plain", env=variables)
    workspace("add", "--pypi", f"plain @ {url}?download=true")
    assert "?download=true" in workspace.lock.read_text()


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_a_stored_token_installs_and_a_build_uses_the_users_index(with_python, public, index):
    built = wheel("ext", "1.0", files={"ext.py": ""})
    backend = f"def build_wheel(out, *_, **__):\n    open(out + '/{built.name}', 'wb')"
    backend += f".write({built.data!r})\n    return {built.name!r}\n"
    own = index("own", wheel("ours", "1.0", files={"ours.py": backend}), needs=LOGIN)
    text = '[project]\nname = "ext"\nversion = "1.0"\n'
    text += '[build-system]\nrequires = ["ours"]\nbuild-backend = "ours"\n'
    source = sdist("ext", "1.0", {"pyproject.toml": text})
    url = f"{index('files', source).url}/ext/{source.name}"
    project = with_python(public)
    project.edit(f'index-url = "{public.url}"', "")
    project("add", "--pypi", f"ext @ {url}", env=(shell := {"UV_INDEX": with_login(own)}))
    assert f"file: {own.url}/ours/" in project.lock.read_text()
    assert f'extra-index-urls = ["{own.url}"]' in project.manifest.read_text()
    for path in (project.manifest, project.lock):
        path.write_text(path.read_text().replace(url, f"{url}?token={TOKEN}"))
    before = project.files()
    project("install", "--locked", env=shell)
    project("run", "python", "-c", "import ext")
    assert project.files() == before
    assert TOKEN not in project.refuses("export", "dockerfile")
    origin = next(project.root.glob(".pixi/envs/*/lib/*/site-packages/ext-*/direct_url.json"))
    assert f'"{url}"' in origin.read_text()
