"""What 92b941c stored for a workspace with a source package and a recipe opens whole."""

import json
import re
import shutil
import zipfile
from urllib.request import urlretrieve

import pytest
import rattler
from release.packs import write_pack
from release.recorded import ADDRESS, RELEASES, contents, copy_workspace
from support.locks import installed, locked, stems
from support.server import serve

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("stored-builds")]

DATA = RELEASES / "92b941c"
LOCK = DATA / "workspace" / "pixi.lock"
CONDA = stems(locked(LOCK)) - {"stamped-1.0.tar.gz"}
PREFIX = ".pixi/envs/default"
STAMP = ("python", "-Ic", "import plain, stamped; print(stamped.__doc__)")
"""It prints the entry's `STAMPED_MODE`, and a number that each build draws anew."""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """It serves every file that the lock names. The real ones come from conda-forge."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(DATA / "channel", folder / "channel")
    for name in set(re.findall(rf"{ADDRESS}/(\S+/\S+/\S+)", LOCK.read_text())):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.startswith("simple/"):
            shutil.copy(next(DATA.glob(f"pypi/*/{path.name}")), path)
        elif not path.exists():
            urlretrieve(name.replace("channel/", rattler.Channel("conda-forge").base_url, 1), path)
    with serve(folder) as server:
        server.channel = folder / "channel"
        yield server
    shutil.rmtree(folder)


def test_the_lock_is_accepted_unchanged_and_installs(project, site):
    copy_workspace(DATA, project.root, site)
    before = contents(project.root)
    project("lock", "--check")
    request = json.loads(project("info", "--json").stdout)["request"]
    assert request.items() >= {"cpu": True, "python": "3.12", "as-of": "2026-12-31"}.items()
    assert "Compiled `stamped`" in project("install").stderr
    assert project("run", *STAMP).stdout.startswith("fast ")
    assert installed(project.root / PREFIX) == CONDA
    assert contents(project.root) == before


def test_the_pack_unpacks_offline_with_its_wheel_and_its_recipe(project, site, pixi, tmp_path):
    pack = write_pack(tmp_path / "env.tar", DATA, site.channel, pixi)
    project.variables = {**project.variables, "TOOLPIN_PIXI": "", "TOOLPIN_OFFLINE": "true"}
    said = project("unpack", pack, ".").stderr
    assert "From the cache: `stamped`" in said
    assert contents(project.root) == contents(DATA / "workspace")
    assert installed(project.root / PREFIX) == CONDA

    with zipfile.ZipFile(next(DATA.glob("kernels/**/*.whl"))) as wheel:
        [library] = (wheel.read(name) for name in wheel.namelist() if name.endswith(".so"))
    assert project("run", *STAMP).stdout.strip() == re.search(rb"fast [\w-]+", library)[0].decode()

    # The sample's torch is made up, so the recipe's library is called without its loader.
    [kernel] = (project.root / PREFIX).glob("lib/python3.12/*/toolpin_kernels/answer/*.so")
    call = f"import ctypes; print(ctypes.CDLL({str(kernel)!r}).answer())"
    assert project("run", "python", "-c", call).stdout == "42\n"
    project("verify")
