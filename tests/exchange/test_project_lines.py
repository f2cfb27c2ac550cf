"""What single lines and tables become."""

import pytest
from support.projects import read_project

WHEELS = "https://wheels.example.org/whl"


@pytest.fixture
def read(tmp_path):
    def read(text, others=None, workspace=tmp_path):
        for name, content in {"deps.txt": text, **(others or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return read_project(tmp_path / "deps.txt", workspace)

    return read


def conda(*entries):
    return "dependencies:\n" + "".join(f"  - {entry}\n" for entry in entries)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("torch", ""),
        ("Torch == 2.5.*", "--torch 2.5"),
        ("torch~=2.5.0", "--torch '~=2.5.0'"),
        ("torch>=2\ntorch==2.5.1", "--torch '==2.5.1'"),
        ("torch==2.5.1+cpu", "--torch '==2.5.1' --cpu"),
        ("torch==2.0.0.post200", "--torch '==2.0.0'"),
        ("torch==2.6.0.dev20241112+cu124", "--torch 2.6 --cuda 12.4"),
        ("torch==2.4.0a0+07cecf4168.nv24.5", "--torch 2.4"),
        (f"torch --index-url {WHEELS}/cu126/", "--cuda 12.6"),
        (f"-f {WHEELS}/cpu/torch_stable.html\ntorch", "--cpu"),
        (f"-f {WHEELS}/torch_stable.html\ntorch", ""),
        (f"-i {WHEELS}/cpu\ntorch==2.5.1+cu124", "--torch '==2.5.1' --cuda 12.4"),
        (
            f"{WHEELS}/cu121/torch-2.5.1%2Bcu121-cp311-cp311-linux_x86_64.whl",
            "--torch '==2.5.1' --cuda 12.1",
        ),
        (
            "torch==2.2.2; sys_platform == 'darwin'\ntorch==2.5.1+cpu; sys_platform == 'linux'",
            "--torch '==2.5.1' --cpu",
        ),
        (
            "torch==2.4.1; python_version < '3.9'\ntorch==2.5.1; python_version >= '3.9'",
            "--torch '==2.5.1'",
        ),
        (conda("python=3.10"), "--python 3.10"),
        (conda("python 3.10.* *_cpython"), "--python 3.10"),
        (conda("pytorch", "cpuonly", "cudatoolkit=11.8"), "--cpu"),
        (conda("pytorch-cpu=2.1"), "--torch 2.1 --cpu"),
        (conda("pytorch=2.5.1=cuda126_mkl*"), "--torch '==2.5.1' --cuda 12.6"),
        (conda("pytorch=*=*cpu*"), "--cpu"),
        (conda("cudatoolkit=11.3.1"), "--cuda 11.3"),
        (conda("nvidia/label/cuda-12.4.1::cuda-toolkit"), "--cuda 12.4"),
        (conda("gcc>=11,<13", "gxx>=11,<13"), "--gcc '>=11,<13'"),
        (conda("pytorch=2.1.0=cpu_0", "pip: [torch==2.5.1]"), "--torch '==2.5.1'"),
        (
            '[tool.poetry.dependencies]\npython = "~3.9 || ~3.11"',
            "--python '>=3.9,<3.10|>=3.11,<3.12'",
        ),
    ],
)
def test_the_request(read, text, flags):
    adopted = read(text)
    assert adopted.request.flags() == flags
    assert adopted.pypi == adopted.conda == adopted.channels == adopted.find_links == []
    assert adopted.index_url is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torchvision==0.20.1+cu121", ["torchvision ==0.20.1"]),
        ("torch>=2\ntorchvision==0.20.*", ["torchvision 0.20.*"]),
        ("torch==2.5.*\ntorchvision==0.20.1", ["torchvision"]),
        ("torch==2.5.1+cpu\ntriton==3.1.0", []),
        (
            conda("a=1.10", "b 1.2", "c==1.2", "d=1.2=h0"),
            ["a 1.10.*", "b ==1.2", "c ==1.2", "d ==1.2"],
        ),
        (conda("no", "yes", "a[version='>=1,<2']"), ["no", "yes", "a >=1,<2"]),
        (
            conda("ffmpeg=6", "openssl", "zlib=1.2.13", "librosa=0.10.1"),
            ["ffmpeg 6.*", "openssl", "librosa 0.10.1.*"],
        ),
        (conda("_libgcc_mutex=0.1", "readline=8.2", "tqdm=4.66"), ["tqdm 4.66.*"]),
        (conda("cuda-cupti", "cuda-python", "setuptools<70"), ["cuda-python", "setuptools <70"]),
        (conda("a  # [win]", "b  # [linux]", "sel(osx): c", "sel(unix): d"), ["b", "d"]),
    ],
)
def test_conda_packages(read, text, expected):
    assert read(text).conda == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a[x]>=1\nA[y]<2", ["a[x,y]>=1,<2"]),
        ("jinja2>=3\nsympy==1.12\ntzdata==2024.1", ["jinja2>=3", "tzdata==2024.1"]),
        ("nvidia-cudnn-cu12\nnvidia-cudnn-frontend", ["nvidia-cudnn-frontend"]),
        ("a; platform_machine == 'aarch64'", ['a; platform_machine == "aarch64"']),
        ("-e git+https://example.org/a.git@v1#egg=a", ["a @ git+https://example.org/a.git@v1"]),
        (
            "git+ssh://git@example.org/a.git#egg=a[x]&subdirectory=py",
            ["a[x] @ git+ssh://git@example.org/a.git#subdirectory=py"],
        ),
        (
            "https://example.org/a_b-1.0-py3-none-any.whl ; os_name == 'posix'",
            ['a-b @ https://example.org/a_b-1.0-py3-none-any.whl ; os_name == "posix"'],
        ),
        (
            '[tool.poetry.dependencies]\na = "^0.0.3"\nb = "~1"\nc = "1.2.*"\nd = ">= 1 < 3"',
            ["a>=0.0.3,<0.0.4", "b>=1,<2", "c==1.2.*", "d>=1,<3"],
        ),
        (
            '[tool.poetry.dependencies]\na = { git = "git@example.org:me/a.git", tag = "v1" }',
            ["a @ git+ssh://git@example.org/me/a.git@v1"],
        ),
        (
            '[project]\ndependencies = ["a"]\n'
            '[tool.uv.sources]\na = { git = "https://example.org/a", rev = "main" }',
            ["a @ git+https://example.org/a@main"],
        ),
    ],
)
def test_pypi_packages(read, text, expected):
    assert read(text).pypi == expected


def test_includes_are_relative_to_the_file_that_names_them(read):
    others = {
        "more/a.txt": "-r b.txt\n-c ../pins.txt\na",
        "more/b.txt": "b",
        "pins.txt": "b==2\nc==3\ntorch==2.5.1",
    }
    adopted = read("-rmore/a.txt\n--requirement=more/b.txt", others)
    assert adopted.pypi == ["b==2", "a"]
    assert adopted.request.torch == "==2.5.1"
    assert [said for said, _ in adopted.dropped] == ["c==3"]


def test_local_paths_are_relative_to_the_workspace(read, tmp_path):
    others = {"setup.py": "", "my lib/pyproject.toml": "", "dist/a-1-py3-none-any.whl": ""}
    text = f"-e .[dev]\nlib @ {(tmp_path / 'my lib').as_uri()}\ndist/a-1-py3-none-any.whl\n-f dist"
    inside = read(text, others)
    assert inside.pypi == ["-e ./[dev]", "./my lib", "./dist/a-1-py3-none-any.whl"]
    assert inside.find_links == ["./dist"]
    assert read(text, workspace=tmp_path / "new").pypi[:2] == ["-e ../[dev]", "../my lib"]


def test_own_indexes_stay_and_lose_their_credentials(read):
    adopted = read(
        "-i https://me:secret@example.org/simple\n"
        "--extra-index-url https://${TOKEN}@example.org/team\n"
        "--extra-index-url https://pypi.nvidia.example.org\n"
        f"-f {WHEELS}/torch-2.5.0+cu121.html\n"
        "a @ git+https://secret@example.org/a.git\n"
    )
    assert adopted.index_url == "https://example.org/simple"
    assert adopted.extra_index_urls == ["https://example.org/team"]
    assert adopted.find_links == [f"{WHEELS}/torch-2.5.0+cu121.html"]
    assert adopted.pypi == ["a @ git+https://example.org/a.git"]
    assert "secret" not in repr(adopted)


def test_own_channels_stay(read):
    listed = "[anaconda, nodefaults, team, 'https://example.org/t/secret-token/lab']"
    adopted = read(f"channels: {listed}\n" + conda("https://example.org/pkgs/main::a", "other::b"))
    assert adopted.channels == ["team", "https://example.org/lab", "other"]
    assert adopted.conda == ["a", "b"]
    assert "secret" not in repr(adopted)


def test_conda_list_output(read):
    adopted = read("# platform: linux-64\npython=3.11.9=h0_0\ntqdm=4.66.5=py_0\na=1.0=pypi_0\n")
    assert adopted.request.python == "3.11.*"
    assert (adopted.conda, adopted.pypi) == (["tqdm ==4.66.5"], ["a==1.0"])


def test_dynamic_dependencies_come_from_their_file(read):
    text = (
        '[project]\ndynamic = ["dependencies"]\n'
        '[tool.setuptools.dynamic]\ndependencies = { file = ["base.txt"] }'
    )
    assert read(text, {"base.txt": "a>=1"}).pypi == ["a>=1"]


def test_a_member_of_a_uv_workspace_is_an_editable_path(read):
    text = (
        '[project]\ndependencies = ["my-ops"]\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
        "[tool.uv.sources]\nmy-ops = { workspace = true }"
    )
    others = {"libs/ops/pyproject.toml": '[project]\nname = "my_ops"'}
    assert read(text, others).pypi == ["-e ./libs/ops"]


def test_pips_newer_options_are_passed_over(tmp_path):
    (path := tmp_path / "requirements.txt").write_text(
        "--all-releases :all:\n--only-final=a\n--no-require-hashes\nsix\n"
    )
    found = read_project(path, tmp_path)
    assert (found.pypi, len(found.dropped)) == (["six"], 3)
