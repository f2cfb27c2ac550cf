import pytest

from toolpin.formats.projects import read_project
from toolpin.formats.projects.to_manifest import carry_over
from toolpin.locking import choose
from toolpin.manifest import draft, presets, tool_table
from toolpin.manifest.dependencies import add, remove
from toolpin.manifest.model import Manifest
from toolpin.manifest.specs import PYPI, conda_entry, pypi_entry
from toolpin.toolchain.request import parse_request


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("numpy", "numpy", "*"),
        ("numpy=1.26", "numpy", "1.26.*"),
        ("numpy >=1.26,<2", "numpy", ">=1.26,<2"),
        ("libblas=*=*mkl", "libblas", {"version": "*", "build": "*mkl"}),
    ],
)
def test_conda(text, name, value):
    assert (conda_entry(text).name, conda_entry(text).value) == (name, value)


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("Flash_Attn>=2.7", "flash-attn", ">=2.7"),
        ("ray[tune]", "ray", {"version": "*", "extras": ["tune"]}),
        ("a; os_name == 'posix'", "a", {"version": "*", "env-markers": 'os_name == "posix"'}),
        (
            "git+https://example.org/us/apex.git@v1#subdirectory=py",
            "apex",
            {"git": "https://example.org/us/apex.git", "rev": "v1", "subdirectory": "py"},
        ),
        ("b @ git+ssh://git@example.org/b", "b", {"git": "ssh://git@example.org/b"}),
        ("https://example.org/c-1.0.tar.gz", "c", {"url": "https://example.org/c-1.0.tar.gz"}),
        ("-e ../ext[dev]", "my-ext", {"path": "./ext", "editable": True, "extras": ["dev"]}),
        ("other @ ../ext", "other", {"path": "./ext"}),
    ],
)
def test_pypi(tmp_path, text, name, value):
    for folder in ("ext", "here"):
        (tmp_path / folder).mkdir()
    (tmp_path / "ext" / "setup.py").write_text("setup(\n  name='my_ext')")
    entry = pypi_entry(text, tmp_path / "here", tmp_path)
    assert (entry.name, entry.value) == (name, value)


def test_a_preset_holds_torch_back_and_sets_its_variables(channel, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXI_CACHE_DIR", str(tmp_path / "cache"))
    request = parse_request({"platform": "linux-64"})
    manifest = draft.new_manifest(tmp_path, [channel.url])
    manifest = choose.pin(manifest, "default", request, frameworks=[presets.find("ColossalAI")])
    feature = manifest.feature("toolchain")
    assert feature[PYPI] == {"colossalai": ">=0.5"}
    assert feature["target"]["linux-64"]["dependencies"]["pytorch"]["version"] == "==2.5.1"
    assert feature["target"]["linux-64"]["activation"]["env"]["FORCE_CUDA"] == "1"

    on_cpu = choose.pin(manifest, "default", parse_request({"platform": "linux-64", "cpu": True}))
    assert '"==2.5.1"' in on_cpu.text
    assert "FORCE_CUDA" not in on_cpu.text
    assert (
        tool_table.frameworks(remove(manifest, "default", ["colossalai"], False), "default") == []
    )


def test_a_new_version_keeps_the_extras(tmp_path):
    manifest = draft.new_manifest(tmp_path, [])
    for text in ("ray[tune]", "ray==2.9", "ray"):
        manifest = add(manifest, None, [pypi_entry(text, tmp_path, tmp_path)])
    assert manifest.pixi[PYPI] == {"ray": {"version": "==2.9", "extras": ["tune"]}}


def test_adopting_adds_to_the_manifests_indexes_and_keeps_both_bounds(tmp_path):
    own = '[pypi-options]\nextra-index-urls = ["https://example.org/a"]\n'
    manifest = Manifest(tmp_path / "pixi.toml", draft.new_manifest(tmp_path, []).text + own)
    (tmp_path / "wheels").mkdir()
    (source := tmp_path / "environment.yml").write_text(
        "dependencies:\n- numpy=1.26\n- pip:\n  - numpy>=1.20\n  - -f ./wheels\n"
        "  - --extra-index-url https://example.org/b\n"
    )
    tables = carry_over(manifest, "default", read_project(source, tmp_path), cpu=False).pixi
    assert tables["dependencies"] == {"numpy": "1.26.*,>=1.20"}
    assert tables["pypi-options"] == {
        "extra-index-urls": ["https://example.org/a", "https://example.org/b"],
        "find-links": [{"path": "./wheels"}],
    }


def test_a_pyprojects_own_torch_range_steers_the_choice(channel, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXI_CACHE_DIR", str(tmp_path / "cache"))
    text = '[project]\nname = "a"\ndependencies = ["torch >=2.4, <2.6"]\n'
    text += f'[tool.pixi.workspace]\nchannels = ["{channel.url}"]\nplatforms = []\n'
    request = parse_request({"platform": "linux-64"})
    assert (
        '"==2.5.1"'
        in choose.pin(Manifest(tmp_path / "pyproject.toml", text), "default", request).text
    )
