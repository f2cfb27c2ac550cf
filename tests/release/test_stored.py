"""What users stored with the first release opens whole."""

import json
import re

import pytest
from release.packs import write_pack
from release.recorded import DATA, assert_kept, contents, kept
from support.locks import installed, locked, stems

LOCK = DATA / "workspace" / "pixi.lock"
ENVIRONMENTS = ("default", "cpu", "tools")


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_a_workspace_keeps_its_request_and_toolchain(sample, environment):
    info = json.loads(sample("info", "--json", "-e", environment).stdout)
    del info["manifest"], info["prefix"]
    assert_kept("workspace", environment, {"info": info})


def test_a_cache_key_changes_with_the_environments_packages_alone(sample, site):
    def keys():
        return {name: sample("cache", "key", "-e", name).stdout for name in ENVIRONMENTS}

    def changed_by(old, new):
        for path in (sample.manifest, sample.lock):
            path.write_text(path.read_text().replace(old, new))
        before, now = last.copy(), keys()
        last.update(now)
        return [name for name in now if now[name] != before[name]]

    last = keys()
    assert len(set(last.values())) == len(ENVIRONMENTS)
    assert changed_by(site.url, "https://example.org/mirror") == []
    for file, users in {"cuda-nvcc-": ["default"], "plain-": ["tools"]}.items():
        entry = re.search(rf"(?ms)^- \w+: \S*/{file}.*?sha256: (\w+)", sample.lock.read_text())
        assert changed_by(entry[1], "a" * 64) == users


def test_a_workspace_installs_as_it_was_locked(sample):
    before = contents(sample.root)
    sample("lock", "--check")
    assert sample("run", "pad").stdout == "padded 2.0\n"
    assert installed(sample.root / ".pixi/envs/default") == stems(locked(LOCK))
    assert contents(sample.root) == before


def test_a_pack_is_unpacked(project, pixi, tmp_path):
    pack = write_pack(tmp_path / "env.tar", DATA, DATA / "channel", pixi)
    project.variables = {**project.variables, "TOOLPIN_PIXI": ""}
    project("unpack", pack, ".")
    assert contents(project.root) == contents(DATA / "workspace")
    assert installed(project.root / ".pixi/envs/default") == stems(locked(LOCK))
    assert project("run", "--offline", "pad").stdout == "padded 2.0\n"


def test_a_bench_report_is_shown(project):
    old = json.loads((DATA / "bench.json").read_text())
    shown = project("bench", "--show", DATA / "bench.json", "--json", check=False)
    assert kept(json.loads(shown.stdout), old) == old
    assert shown.returncode == 1, "it holds a wrong result"

    shown = project("bench", "--show", DATA / "bench.json", "--html", "page.html", check=False)
    for text in (shown.stdout, (project.root / "page.html").read_text()):
        assert [row for row in old["results"] if row["recipe"] not in text] == []
