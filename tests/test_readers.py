"""Properties of the readers that toolpin has written itself."""

import io
import json
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
import rattler
from hypothesis import given, settings
from hypothesis import strategies as st

from toolpin.diagnose.explain import explain
from toolpin.errors import ToolpinError
from toolpin.exchange import pack_archive
from toolpin.exchange.projects import read_project
from toolpin.system import elf
from toolpin.toolchain.arch import Arch, arch_list, merge_archs, parse_archs
from toolpin.toolchain.request import parse_request

NOWHERE = Path("/nonexistent")
LOGS = sorted(Path(__file__).parent.glob("data/logs/*/*.log"))


def pieces(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=12).map("".join)


def requirements(text):
    return read_project(NOWHERE / "r.txt", text.encode(), NOWHERE, NOWHERE)


@settings(max_examples=300)
@given(
    pieces(
        *(
            "torch",
            "a",
            "==",
            ">=",
            "2.1",
            "+cu118",
            "[x]",
            "; ",
            "os_name=='a'",
            " @ ",
            "\n",
            "\\",
        ),
        *(
            "-r ",
            "-e ",
            "-f ",
            "--hash=",
            "git+https://example.org/a",
            "#egg=",
            "./",
            " ",
            "'",
            "[",
        ),
    )
)
def test_any_requirements_file_is_read_or_refused(text):
    with suppress(ToolpinError):
        assert requirements(text).is_pip_style in (True, False)


@given(
    st.dictionaries(
        st.from_regex(r"pkg[a-z]{1,5}", fullmatch=True), st.integers(1, 99), min_size=1
    ),
    st.sampled_from(["\n", "\r\n", "  # why\n", "\n\n", " \\\n  --hash=sha256:00\n"]),
)
def test_the_layout_of_requirements_changes_nothing(pins, end):
    lines = [f"{name}>={version}" for name, version in pins.items()]
    assert requirements(end.join(lines)).pypi == requirements("\n".join(lines)).pypi == lines


@given(st.lists(st.builds(Arch, st.integers(2, 19), st.integers(0, 9), st.sampled_from(["", "a"]))))
def test_architectures_are_read_as_they_are_written(archs):
    assert parse_archs([arch_list(archs)]) == merge_archs(archs)


@settings(max_examples=300)
@given(
    st.sampled_from(["torch", "cuda", "python", "gcc", "driver", "glibc", "gpu", "arch", "as_of"]),
    pieces(
        "2", "12", ".", "5", "*", ">=", "<", ",", "|", "+", "cu", "sm_", "rtx", " ", "4090", "-"
    ),
)
def test_a_target_is_refused_or_survives_the_manifest(key, text):
    try:
        request = parse_request({key: [text] if key in ("gpu", "arch") else text})
    except ToolpinError:
        return
    assert parse_request(request.to_table()) == request
    if spec := key in ("torch", "cuda", "python", "gcc") and getattr(request, key):
        rattler.VersionSpec(spec)


def causes(data):
    return explain(io.BufferedReader(io.BytesIO(data))).to_json()


@settings(max_examples=60)
@given(st.sampled_from(LOGS), st.floats(0, 1), st.binary(max_size=40))
def test_a_log_is_explained_wherever_it_is_cut(log, share, noise):
    data = log.read_bytes()
    assert json.dumps(causes(data[: int(len(data) * share)] + noise))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("readers") / "file"


def damaged(data, edits):
    data = bytearray(data)
    for at, byte in edits:
        data[at % len(data)] = byte
    return data


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(-2500, 4000), st.integers(0, 255)), max_size=30))
def test_a_damaged_library_raises_nothing(scratch, edits):
    modules = (getattr(one, "__file__", None) or "" for one in list(sys.modules.values()))
    smallest = min((Path(one) for one in modules if one.endswith(".so")), key=lambda p: p.stat()[6])
    scratch.write_bytes(damaged(smallest.read_bytes(), edits))
    library = elf.read_anew(str(scratch))
    assert library or edits
    if library:
        assert library.defines({"a", "malloc"}) <= {"a", "malloc"}
        assert all(isinstance(name, str) for name in (*library.undefined, *library.versions))
        assert all(len(pair) == 2 for pair in library.versions_needed)


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
INDEX = json.loads(pack_archive.Index("linux-64", "pixi.toml", {"default": []}, {}).encode())


@given(st.dictionaries(st.sampled_from([*INDEX]), JSON, max_size=2))
def test_a_pack_index_is_usable_or_refused(scratch, changes):
    with tarfile.open(scratch, "w") as tar:
        member = tarfile.TarInfo(pack_archive.INDEX)
        member.size = len(data := json.dumps(INDEX | changes).encode())
        tar.addfile(member, io.BytesIO(data))
    try:
        with pack_archive.opened(scratch) as reader:
            assert "packages" in reader.index.summary()
    except ToolpinError:
        assert changes
