"""What the commands lock where a published wheel fits, and when they choose again."""

import json
import shutil
from pathlib import Path

import pytest
from support import locks, sources
from support.channel import Channel, basics, cuda, gcc, standard_packages, torch
from support.index import publish
from support.index import wheel as plain_wheel
from support.published import library, name_indexes, sha256, wheel
from support.wheels import from_pypi

from toolpin.documents.manifest import known_packages

CP = "cp312-cp312-linux_x86_64.whl"
ABI3 = "cp39-abi3-manylinux_2_28_x86_64.whl"
SCRIPT = {"setup.py": "from setuptools import setup\nsetup(name='pyg_lib', version='0.8.0')\n"}


def flash(version="2.8.3", files=None, torch="2.10", cuda="12.8", tag=CP, **more):
    return wheel(f"flash_attn-{version}+cu.{cuda}.torch.{torch}-{tag}", files, **more)


def taken(project, name="flash-attn", *where):
    """The package's address in the lock."""
    stems = (f"/{name}-", f"/{name.replace('-', '_')}-", f"/{name}?")
    urls = [one for one in locks.locked(project.lock, *where) if any(s in one for s in stems)]
    return " ".join(one.removeprefix("direct+").partition("#")[0] for one in urls)


def said(result):
    return " ".join(result.stderr.split())


def test_a_wheel_is_locked_stays_until_update_and_goes_with_remove(locked, sites):
    before = locked.files()
    url = sites.github(file := wheel(f"flash_attn-2.8.2+cu12torch2.10cxx11abiTRUE-{CP}"))
    told = said(locked("add", "flash-attn"))
    assert f"taking `{file.name}` from its makers' releases, with code for 8.0;9.0" in told
    assert "will build" not in told
    assert locks.locked(locked.lock)[f"direct+{url}#sha256={sha256(file)}"] == sha256(file)
    assert 'flash-attn = "*"' in locked.manifest.read_text()

    newer = sites.github(wheel(file.name.replace("2.8.2", "2.8.3")))
    sites.requests.clear()
    assert "taking" not in locked("add", "--pypi", "plain").stderr
    assert (taken(locked), sites.requests) == (url, [])
    locked("update", "flash-attn")
    assert taken(locked) == newer
    locked("remove", "flash-attn", "plain")
    assert locked.lock.read_bytes() == before[1]
    assert "toolpin-sources" not in locked.manifest.read_text()


def test_a_locked_source_stays_until_update(locked, sites):
    assert "will build `flash-attn`" in said(locked("add", "flash-attn"))
    url = sites.astral(flash("2.8.2"))
    locked("add", "--pypi", "plain")
    assert taken(locked).endswith("flash-attn-2.8.3.tar.gz")
    locked("update")
    assert taken(locked) == url


def test_an_update_keeps_the_wheel_of_a_source_that_is_down(locked, sites):
    url = sites.astral(flash("2.8.2"))
    locked("add", "flash-attn")
    sites.faults["/astral"] = 503
    assert "no wheels from Astral's index" in said(locked("update", "flash-attn"))
    assert taken(locked) == url


def test_a_new_target_or_torch_chooses_again(locked, sites):
    ampere, both = sites.astral(flash(files=library([80]))), sites.astral(flash("2.8.2"))
    older = sites.astral(flash("2.8.1", torch="2.5", cuda="12.4"))
    locked("add", "flash-attn")
    assert taken(locked) == ampere
    assert "none that runs on 9.0" in said(locked("init", "--gpu", "h100"))
    assert taken(locked) == both
    locked("init", "--torch", "2.5.1")
    assert taken(locked) == older
    locked("init", "--torch", "2.4")
    assert taken(locked).endswith(".tar.gz")
    assert "toolpin-sources" not in locked.manifest.read_text()


@pytest.mark.parametrize("entry", ["prebuilt = false", 'env = { FLASH_ATTN_CUDA_ARCHS = "80" }'])
def test_an_entry_that_is_added_later_means_the_source(locked, sites, entry):
    sites.astral(flash())
    locked("add", "flash-attn")
    sources.set_entry(locked, "flash-attn", entry)
    locked("lock")
    assert taken(locked).endswith(".tar.gz")


def test_from_source_and_no_binary_ask_no_source(locked, sites):
    locked("add", "--from-source", "flash-attn")
    locked.edit("[pypi-options]\n", '[pypi-options]\nno-binary = ["mamba-ssm"]\n')
    locked("add", "mamba-ssm")
    assert taken(locked).endswith(".tar.gz")
    assert taken(locked, "mamba-ssm").endswith(".tar.gz")
    assert sites.requests == []


def test_no_binary_outdates_a_locked_wheel_unless_it_is_named_by_its_place(locked):
    named = plain_wheel("named", "1.0")
    (locked.root / named.name).write_bytes(named.data)
    locked("add", "--pypi", "plain", f"./{named.name}")
    locked.edit("[pypi-options]\n", '[pypi-options]\nno-binary = ["named"]\n')
    locked("lock", "--check")
    locked.edit('["named"]', '["named", "plain"]')
    assert locked("lock", "--check", check=False).returncode == 1


@pytest.mark.parametrize("rest", ["", "memory = 3"])
def test_from_source_goes_with_the_package(locked, sites, rest):
    sites.astral(flash())
    if rest:
        sources.set_entry(locked, "flash-attn", rest)
    said = " ".join(locked("add", "--from-source", "flash-attn").stderr.split())
    assert "because of `prebuilt` in `[tool.toolpin.extensions.flash-attn]`" in said
    locked("add", "mamba-ssm")
    locked("remove", "mamba-ssm")
    assert "prebuilt = false" in locked.manifest.read_text()
    locked("remove", "flash-attn")
    text = locked.manifest.read_text()
    assert ("prebuilt" in text, "extensions.flash" in text, rest in text) == (
        False,
        bool(rest),
        True,
    )
    locked("add", "flash-attn")
    assert ".whl" in taken(locked)


def test_the_authors_repository_comes_after_a_wheel_and_a_revision_before(locked, sites, tmp_path):
    repository = sources.repository(tmp_path / "pyg-lib", SCRIPT, tag="0.8.0")
    locked.variables |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repository.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": (git := known_packages.built_in()["pyg-lib"].git),
    }
    sources.set_entry(locked, "pyg-lib", entry := "build-requires = []")
    assert f"comes from its authors' repository, {git}" in said(locked("add", "pyg-lib"))
    url = sites.pyg(wheel(f"pyg_lib-0.8.0+pt210cu128-{ABI3}"), "2.10.0", "cu128")
    locked("update", "pyg-lib")
    assert taken(locked, "pyg-lib") == url
    locked.edit(entry, own := f'{entry}\nrev = "0.8.0"')
    locked("lock")
    assert f"git+{git}?rev=0.8.0#" in locked.lock.read_text()
    locked.edit(own, entry)
    locked("add", f"pyg-lib @ git+{git}@0.8.0")
    locked("update", "pyg-lib")
    assert f"git+{git}?rev=0.8.0#" in locked.lock.read_text()


def test_a_strangers_package_is_not_taken_for_a_missing_wheel(locked, pypi):
    publish(pypi.channel.folder.parent / "simple", [wheel("deep_ep-1.0.0-py3-none-any.whl", {})])
    assert "no published wheel of `deep-ep` fits torch 2.10.0" in locked.refuses("add", "deep-ep")


def test_an_extension_that_another_package_needs(locked, sites):
    sites.astral(too_new := flash())
    url = sites.astral(flash("2.8.1"))
    locked("add", "--pypi", "trainer")
    assert taken(locked) == url
    assert not [one for one in sites.requests if sha256(too_new) in one]
    other = sites.astral(flash("2.8.2", torch="2.5", cuda="12.4"))
    locked("init", "--torch", "2.5.1")
    assert taken(locked) == other
    locked("remove", "trainer")
    assert "flash" not in locked.manifest.read_text() + locked.lock.read_text()


def test_a_wheel_that_clashes_leads_to_the_next(locked, sites):
    sites.astral(flash(requires=["torch", "plain<2"]))
    url = sites.astral(flash("2.8.2", requires=["torch", "left-pad"]))
    told = said(locked("add", "--pypi", "plain>=2", "flash-attn"))
    assert "it clashes with the other requirements" in told
    assert (taken(locked), from_pypi(locked)["left-pad"]) == (url, "2.0")


def test_a_cheap_package_keeps_its_version(locked, sites):
    sites.astral(wheel(f"deepspeed-0.18.1+cu.12.8.torch.2.10-{CP}"))
    locked("add", "deepspeed")
    assert from_pypi(locked)["deepspeed"] == "0.19.0"


def test_flashinfers_kernels_follow_its_version_and_come_for_every_gpu(locked, sites):
    for version in ("0.7.0+cu128", "0.7.1+cu128"):
        parts = {f"flashinfer_jit_cache_sm{sm}": library([sm]) for sm in (80, 120)}
        needs = [f"{one}=={version}" for one in parts]
        for name, files in {"flashinfer_jit_cache": {}, **parts}.items():
            requires = () if files else needs
            file = wheel(f"{name}-{version}-{ABI3}", files, inside=version, requires=requires)
            sites.flashinfer(file)
    locked("add", "--pypi", "server", "flashinfer-jit-cache")
    assert {name: one for name, one in from_pypi(locked).items() if "flashinfer" in name} == {
        "flashinfer-python": "0.7.0",
        **{f"flashinfer-jit-cache{one}": "0.7.0+cu128" for one in ("", "-sm80", "-sm120")},
    }
    assert not [one for one in sites.requests if "0.7.1" in one]
    locked("add", "--pypi", "flashinfer-python")
    locked("remove", "server")
    locked("update", "flashinfer-python")
    assert from_pypi(locked)["flashinfer-jit-cache-sm80"] == "0.7.1+cu128"


@pytest.mark.parametrize("words", [["team-ops"], ["--pypi", "model"]], ids=["itself", "needed"])
def test_a_package_that_only_the_teams_index_has(locked, sites, words):
    url = sites.team(wheel(f"team_ops-1.0+cu128torch2.10-{CP}"))
    name_indexes(locked, f"{sites.url}/team")
    locked("add", *words)
    assert taken(locked, "team-ops") == url


def test_a_folder_in_the_workspace_is_locked_by_its_relative_path(locked):
    (locked.root / "my wheels").mkdir()
    (locked.root / "my wheels" / flash().name).write_bytes(flash().data)
    name_indexes(locked, "my wheels")
    locked("add", "flash-attn", cwd=locked.root / "my wheels")
    assert taken(locked) == f"./my wheels/{flash().name}"
    locked("lock", "--check")


def test_a_login_reaches_the_index_and_no_file(locked, sites):
    url = sites.team(flash())
    sites.faults["/team"] = lambda request: None if request.headers["Authorization"] else 401
    index = sites.url.replace("://", "://me:hunter22@") + "/team"
    told = locked("add", "flash-attn", env={"TOOLPIN_WHEEL_INDEX": index}).stderr
    assert taken(locked) == url
    assert "hunter22" not in told + locked.manifest.read_text() + locked.lock.read_text()


def test_each_environment_gets_the_wheel_for_its_torch(locked, sites):
    new, old = sites.astral(flash()), sites.astral(flash("2.8.2", torch="2.5", cuda="12.4"))
    flags = ("--torch-from", "pypi", "--torch", "2.5.1", "--python", "3.12", "--gpu", "a100")
    locked("init", "-e", "old", *flags)
    locked("add", "flash-attn")
    assert (taken(locked), taken(locked, "flash-attn", "old")) == (new, old)
    locked("env", "remove", "old")
    assert "toolpin-sources-old" not in locked.manifest.read_text()


def test_a_solve_group_shares_one_wheel(locked, sites):
    sites.astral(flash())
    url = sites.astral(flash("2.8.2"))
    text = locked.manifest.read_text()
    [line] = (one for one in text.splitlines() if one.startswith("default = "))
    shared = '{} = {{ features = ["toolchain"{}], solve-group = "one" }}'.format
    locked.edit(line, shared("default", "") + "\n" + shared("dev", ', "dev"'))
    with locked.manifest.open("a") as file:
        file.write('\n[feature.dev.pypi-dependencies]\ntrainer = "*"\n')
    locked("add", "flash-attn")
    assert (taken(locked), taken(locked, "flash-attn", "dev")) == (url, url)
    locked("lock", "--check")


def test_a_pyproject_workspace(project, pypi, sites):
    url = sites.astral(flash())
    (manifest := project.root / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\ndependencies = ["flash-attn>=2.8"]\n\n'
        f'[tool.pixi.workspace]\nchannels = ["{pypi.channel.url}"]\nplatforms = ["linux-64"]\n\n'
        f'[tool.pixi.pypi-options]\nindex-url = "{pypi.url}"\n'
    )
    project("init", "--torch-from", "pypi", "--torch", "2.10", "--python", "3.12", "--gpu", "a100")
    assert taken(project) == url
    assert "[tool.pixi.feature.toolpin-sources." in manifest.read_text()
    project("lock", "--check")


@pytest.mark.parametrize("value", ['"https://example.org"', "[1]", '[""]'])
def test_a_wrong_list_of_indexes_is_named(locked, value):
    locked.edit("[tool.toolpin]\n", f"[tool.toolpin]\nwheel-indexes = {value}\n")
    assert "`wheel-indexes`" in locked.refuses("add", "flash-attn")


def test_plain_pixi_installs_the_same_wheel_and_a_replaced_one_is_refused(
    with_python, pypi, sites, plain_pixi
):
    """Beside conda's torch."""
    project = with_python(pypi)
    found = json.loads(project("info", "--json").stdout)["toolchain"]
    python, cuda = found["python"].split(".")[1], found["torch_cuda"][:2]
    name = f"flash_attn-2.8.3+cu{cuda}torch2.10cxx11abiTRUE-{CP.replace('312', f'3{python}')}"
    url = sites.github(file := wheel(name, library() | {"kernels/a": "first"}, requires=()))
    project("add", "flash-attn")
    prefix = project.root / ".pixi/envs/default"
    marker = prefix / f"lib/python3.{python}/site-packages/kernels/a"
    project("install")
    assert marker.read_text() == "first"
    assert sites.requests.count(f"/assets/{sha256(file)}?sig=a1b2c3d4") == 2  # A glance is one.
    plain_pixi("clean")
    plain_pixi("install", "--locked")
    assert marker.read_text() == "first"
    plain_pixi("add", "--pypi", "plain")
    assert (taken(project), marker.read_text()) == (url, "first")

    sites.github(second := wheel(name, library() | {"kernels/a": "second"}, requires=()))
    plain_pixi("clean")

    shutil.rmtree(Path(project.variables["PIXI_CACHE_DIR"], "toolpin-files", sha256(file)))
    assert "is not the file that was locked" in project.refuses("install")
    project("update", "flash-attn")
    project("install")
    assert marker.read_text() == "second"
    assert sha256(second) in project.lock.read_text()


def test_each_platform_gets_its_own_wheel(project, pypi, sites, tmp_path):
    arm, packages = "linux-aarch64", standard_packages()
    packages += [*basics(platform=arm), *gcc("14.3.0", arm), *cuda("12.9.86", platform=arm)]
    channel = Channel(tmp_path / "channel", [*packages, *torch("2.10.0", "12.9", platform=arm)])
    project.manifest.write_text(
        f'[workspace]\nchannels = ["{channel.url}"]\nplatforms = ["linux-64", "{arm}"]\n\n'
        f'[pypi-options]\nindex-url = "{pypi.url}"\n'
    )
    project("init", "--cuda", "12.9", "--gpu", "a100", "--platform=linux-64", f"--platform={arm}")
    intel = sites.astral(flash())
    other = sites.astral(flash("2.8.2", library(machine=183), tag=CP.replace("x86_64", "aarch64")))
    project("add", "flash-attn")
    assert (taken(project), taken(project, "flash-attn", "default", arm)) == (intel, other)
    project("lock", "--check")
