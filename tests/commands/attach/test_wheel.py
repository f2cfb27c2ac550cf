"""`toolpin wheel`, and the wheels that `exec` hands to an installer, for PyPI's torch."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import index, published, sources
from support.doctor import MACHINE
from support.system_python import SYSTEM
from uv import find_uv_bin

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("venv"), pytest.mark.usefixtures("in_venv")]

PYTHON = f"cp3{SYSTEM.name.partition('.')[2]}"
TAG = f"{PYTHON}-{PYTHON}-linux_{MACHINE}"
UV = f"{find_uv_bin()} pip"


def flash_attn(version, files=None, local="cu.13.0.torch.2.11", mark="fits"):
    files = {**(files or published.linked_to("2.11")), "flash_attn/__init__.py": f"print('{mark}')"}
    return published.wheel(f"flash_attn-{version}+{local}-{TAG}.whl", files)


@pytest.fixture
def sites(shell, tmp_path):
    """The publishers, and a package index whose files go into `sites.pypi`."""
    with published.sites(tmp_path / "sites") as found:
        found.pypi = found.folder / "simple"
        shell.variables["TOOLPIN_WHEEL_INDEX"] = found.variable
        shell.variables |= dict.fromkeys(("PIP_INDEX_URL", "UV_INDEX_URL"), f"{found.url}/simple")
        yield found
    shell(f"{UV} uninstall flash-attn")


def printed(shell, words, **changes):
    """The paths, and the messages."""
    said = shell.says(f"toolpin wheel {words} >printed", **changes)
    return [*map(Path, (shell.folder / "printed").read_text().splitlines())], said


def test_a_published_wheel_is_proved_here_and_needs_no_compiler(shell, sites, venv, tmp_path):
    index.publish(sites.pypi, [index.sdist("flash-attn", "2.8.0", {})])
    sites.github(flash_attn("2.8.0", local="cu13torch2.11cxx11abiTRUE"))
    lacking = published.library(needed=["libtorch_cpu.so", "libcusolver.so.99"])
    sites.team(flash_attn("2.8.1", lacking))
    sites.team(flash_attn("2.8.2", published.linked_to("2.13")))
    sites.team(flash_attn("2.8.3", published.library([80])))
    manifest = f'[workspace]\nchannels = []\n[tool.toolpin]\nwheel-indexes = ["{sites.url}/team"]'
    (shell.folder / "pixi.toml").write_text(manifest)
    shell.variables["TOOLPIN_CACHE_DIR"] = cache = tmp_path / "cache"
    before = {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}
    paths, said = printed(shell, "flash-attention")
    assert len(paths) == 1, said
    [path] = paths
    assert before == {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}
    assert (path.name, (cache / "exec").exists()) == (f"flash_attn-2.8.0-{TAG}.whl", False)
    for words in ("`libcusolver.so.99`", "that torch 2.11.0", "9.0", "from its makers' releases"):
        assert words in said
    sites.requests.clear()
    assert printed(shell, "--offline flash-attn")[0] == [path]
    assert "forbids downloading" in printed(shell, "--offline 'flash-attn<2'")[1]
    assert sites.requests == []


@pytest.mark.parametrize("pip", ["pip", UV])
def test_the_printed_wheel_replaces_another_build_of_its_version(shell, sites, pip):
    old = flash_attn("2.8.3", published.linked_to("2.13"), mark="stale")
    (shell.folder / (name := f"flash_attn-2.8.3-{TAG}.whl")).write_bytes(old.data)
    assert "does not fit" in printed(shell, f"./{name}")[1]
    shell(f"{UV} install {name}")
    sites.astral(flash_attn("2.8.3"))
    shell(f'{pip} install "$(toolpin wheel flash-attn=2.8.3)"')
    assert shell.says("python -c 'import flash_attn'") == "fits"
    [path], _ = printed(shell, "flash-attn")
    assert f"Version: {path.name.split('-')[1]} " in shell.says(f"{UV} show flash-attn")


def test_explain_installs_a_missing_extension(shell, sites):
    sites.astral(flash_attn("2.8.3"))
    log = shell("python -c 'import flash_attn'", check=False).stdout
    report = json.loads(shell("toolpin explain --json", input=log, check=False).stdout)
    shell.follow(report["findings"][0]["fix"])
    assert shell.says("python -c 'import flash_attn'") == "fits"


def test_the_indexes_own_wheel_counts_if_it_fits_and_else_its_source(shell, sites):
    def release(name, version, files, torch="2.11.*"):
        return index.wheel(name, version, [f"torch=={torch}"], tag=TAG, files=files)

    script = "import helper, setuptools; setuptools.setup(name='other', version='1.0')"
    project = "[build-system]\nrequires = ['setuptools', 'helper']"
    about = "Metadata-Version: 2.2\nName: other\nVersion: 1.0\nRequires-Dist: torch\n"
    files = [
        release("ops", "1.0", published.linked_to("2.11")),
        release("ops", "2.0", published.linked_to("2.13"), torch="2.13.*"),
        release("other", "1.0", published.linked_to("2.13")),
        index.sdist(
            "other", "1.0", {"setup.py": script, "pyproject.toml": project, "PKG-INFO": about}
        ),
        index.wheel("helper", "1.0", files={"helper.py": ""}),
    ]
    index.publish(sites.pypi, files)
    paths, said = printed(shell, "ops other")
    assert [one.name for one in paths] == [files[0].name, "other-1.0-py3-none-any.whl"], said
    assert f"passing over `{files[2].name}`" in said
    assert shell("python -c 'import helper'", check=False).returncode


def test_doctors_repair_takes_another_release_if_the_installed_one_has_nothing(shell, sites):
    files = [
        index.wheel(
            "ops", version, [f"torch=={torch}.*"], tag=TAG, files=published.linked_to(torch)
        )
        for version, torch in (("1.0", "2.11"), ("1.1", "2.13"))
    ]
    index.publish(sites.pypi, files)
    shell(f"{UV} install --no-deps ops==1.1")
    try:
        report = json.loads(shell("toolpin doctor --quick --json", check=False).stdout)
        [fix] = (one["fix"] for one in report["findings"] if one["evidence"].startswith("ops 1.1"))
        shell.follow(fix, PIP_NO_DEPS=1)
        assert "Version: 1.0 " in shell.says(f"{UV} show ops")
    finally:
        shell(f"{UV} uninstall ops")


def test_a_build_gets_no_cmake_from_the_system(shell, sites):
    system = sources.write(shell.folder / "bin", {"cmake": "#!/bin/sh\necho system"})
    (system / "cmake").chmod(0o755)
    program = {"cmake-1.0.data/scripts/cmake": "#!/bin/sh\necho index"}
    index.publish(sites.pypi, [index.wheel("cmake", "1.0", files=program)])
    script = (
        "import setuptools, subprocess, sys\n"
        "if 'bdist_wheel' in sys.argv:\n"
        "    subprocess.run('make --version && ninja --version', shell=True, check=True)\n"
        "    assert subprocess.check_output([{}]) == b'index\\n'\n"
        "setuptools.setup(name='ops', version='1.0')"
    )
    path = f"{system}:{shell.variables['PATH']}"
    sources.write(shell.folder / "plain", {"setup.py": script.format("'cmake'")})
    paths, said = printed(shell, "./plain", PATH=path)
    assert len(paths) == 1, said
    sources.write(shell.folder / "unseen", {"setup.py": script.format("'c' + 'make'")})
    assert "if it needs `cmake` to build" in printed(shell, "./unseen", PATH=path)[1]


def test_a_source_is_built_once_for_a_torch_with_the_workspaces_entry(shell, venv, tmp_path):
    folder = shell.write_extension("own-ops", inside="ext")
    sources.repository(folder, {"kernel.cu": (folder / "kernel.cu").read_text() + "int n = SIZE;"})
    entry = "[tool.toolpin.extensions.own-ops]\nnvcc-flags = ['-DSIZE=1']\ncpu-minutes = 9"
    (shell.folder / "pixi.toml").write_text(f"[workspace]\nchannels = []\n{entry}")
    [path], said = printed(shell, f"git+{folder.as_uri()}")
    assert "on this machine" in said
    shell(f"pip install {path}")
    shell.load("own_ops")

    twin = tmp_path / "twin"
    shutil.copytree(venv, twin, symlinks=True, copy_function=os.link)
    again, said = printed(shell, f"--python {twin} git+{folder.as_uri()}")
    assert (again, "Building" in said) == ([path], False)


def test_what_has_no_wheel_gets_an_error_and_no_path(shell, sites):
    sources.write(shell.folder / "ext", {"setup.py": "import absent\nsetup(name='a')"})
    for words, message in {
        "./ext": "if it needs `absent` to build",
        "./nowhere": "is not a Python package",
        "no-such-name": "check the name",
        "torch": "is not for torch",
        "adan": "is not on PyPI",
        "'a b c'": "is not a PyPI requirement",
        "--gpu t4 flash-attn": "needs architecture 8.0",
    }.items():
        paths, said = printed(shell, words)
        assert (paths, message in said, "hint: " in said) == ([], True, True), said
    sites.team(published.wheel(f"team_ops-1.0+cu130torch2.11-{TAG}.whl"))
    said = printed(shell, "'team-ops>=2'", TOOLPIN_WHEEL_INDEX=f"{sites.url}/team")[1]
    assert "no wheel of `team-ops>=2` fits" in said
    assert "there are wheels of 1.0" in said


@pytest.mark.parametrize(
    ("command", "is_handed"),
    [
        ("pip install flash_attn -c limits.txt", True),
        (f"{UV} install --no-build-isolation -r all.txt", True),
        ("python -m pip install --no-build-isolation 'flash-attn<2.8.3'", True),
        ("pip install --no-build-isolation --no-binary flash-attn flash-attn", False),
        ("pip install --no-build-isolation -i $PIP_INDEX_URL flash-attn", False),
        ("pip install flash-attn==2.6.0", False),
    ],
)
def test_an_installer_gets_a_proved_wheel_or_compiles(shell, sites, command, is_handed):
    script = (
        "import os, setuptools; assert os.environ['FLASH_ATTENTION_FORCE_BUILD'] == 'TRUE'\n"
        "setuptools.setup(name='flash-attn', version='2.6.0', py_modules=['flash_attn'])"
    )
    source = {"setup.py": script, "flash_attn.py": "print('compiled')"}
    index.publish(sites.pypi, [index.sdist("flash-attn", "2.6.0", source)])
    sites.astral(flash_attn("2.8.3", mark="too new"))
    sites.astral(flash_attn("2.8.2", published.linked_to("2.13"), mark="for another torch"))
    sites.astral(flash_attn("2.8.1"))
    lists = {"limits.txt": "flash-attn<2.8.3", "all.txt": "-c limits.txt\nflash-attn  # fast"}
    sources.write(shell.folder, lists)
    shell("toolpin exec true")
    shell(f"toolpin exec {command}", PIP_NO_CACHE_DIR=1)
    assert shell.says("python -c 'import flash_attn'") == ("fits" if is_handed else "compiled")


def test_a_stored_build_counts_the_packages_that_it_has_read(shell):
    script = "import setuptools, told; setuptools.setup(name='a' + 'b', version=told.VERSION)"
    sources.write(shell.folder, {"ext/setup.py": script})
    for version in ("1.0", "2.0"):
        told = index.wheel("told", version, files={"told.py": f"VERSION = '{version}'"})
        (shell.folder / told.name).write_bytes(told.data)
        shell(f"{UV} install {told.name}")
        [path], _ = printed(shell, "./ext")
        assert path.name == f"ab-{version}-py3-none-any.whl"
