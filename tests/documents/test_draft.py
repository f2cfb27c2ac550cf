"""After any edits, a draft's text says what its data says, and has kept the user's comments."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from toolpin import toml
from toolpin.documents.manifest import dependencies
from toolpin.documents.manifest.draft import Draft
from toolpin.documents.manifest.model import Manifest

LAYOUTS = [
    "# mine\n",
    '[a]\nx = "1"\n\n# mine\n[b]\ny = ["2"]\n',
    '# mine\n[a.b]\nx = "1"\n[b]\n[a]\ny = "2"\n[a.a]\n',
    '# mine\n[a]\nb = { x = "1", a = { y = "2" } }\n',
    '# mine\n[a]\nb.x = "1"\nz = "0"\nb.y = "2"\n',
    '# mine\na.b.x = "1"\n[b.a.x]\nversion = "1"\n',
    '# mine\n[a.x]\nversion = "1"\n[b]\n[a.y]\nversion = "2"',
]
KEYS = st.sampled_from(["x", "y", "with space"])
VALUES = st.sampled_from(["*", 'say "hi"', True, ["p", "q"], {"version": "3"}])
EDITS = st.tuples(
    st.lists(st.sampled_from("ab"), min_size=1, max_size=3),
    st.dictionaries(KEYS, VALUES, max_size=2),
    st.sets(KEYS, max_size=2),
)


def without_empty(table):
    inner = {k: without_empty(v) if isinstance(v, dict) else v for k, v in table.items()}
    return {key: value for key, value in inner.items() if value != {}}


@given(st.sampled_from(LAYOUTS), st.lists(EDITS, max_size=6))
def test_edits(text, edits):
    saved = Manifest(Path("pixi.toml"), text)
    draft = Draft(saved)
    for keys, values, remove in edits:
        draft.update(keys, values, remove=sorted(remove))
        table = draft.table(draft.data, *keys)
        assert table.items() >= values.items()
        assert not table.keys() & (remove - values.keys())
        assert without_empty(toml.loads(draft.text)) == without_empty(draft.data)
    assert "# mine" in draft.text
    assert saved.data == toml.loads(text)


def test_a_requirement_is_removed_from_a_pyprojects_own_lists():
    text = (
        '[project]\nname = "a"\ndependencies = [\n  "Six>=1",\n  "idna",  # mine\n]\n'
        '[dependency-groups]\ntest = ["six", "pytest"]\n'
        '[tool.pixi.environments]\ndefault = ["test"]\n'
    )
    dependencies.remove(
        draft := Draft(Manifest(Path("pyproject.toml"), text)), "default", ["six"], False
    )
    assert draft.text == text.replace('  "Six>=1",\n', "").replace('"six", ', "")
