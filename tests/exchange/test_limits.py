"""Absurd input is refused in a few lines, within 4 GB of memory."""

import os
import resource
import subprocess
import sys

import pytest

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
MERGES = "a0: &a0 {sel(linux): x}\n" + "".join(
    f"a{n}: &a{n} {{sel(linux): *a{n - 1}, sel(unix): *a{n - 1}}}\n" for n in range(1, 60)
)
LOCK = "version: 6\nenvironments:\n  default: "
CONDA_LOCK = "version: 1\nmetadata:\n  content_hash: "
PROJECT = '[project]\nname = "a"\ndependencies = '
CASES = {
    "deep list": {"environment.yml": "dependencies: " + "[" * 5000 + "]" * 5000},
    "deep block": {"environment.yml": "dependencies:\n" + "- " * 5000 + "x"},
    "deep lock": {"pixi.lock": LOCK + "[\n" * 10**6},
    "deep conda-lock": {"conda-lock.yml": CONDA_LOCK + "{a: \n" * 5000 + "}" * 5000},
    "deep toml": {"pyproject.toml": PROJECT + "[" * 5000 + "]" * 5000},
    "deep keys": {"pyproject.toml": f"{PROJECT}[]\n[tool{'.a' * 900}]\n"},
    "deep marker": {"r.txt": "a; " + "(" * 5000 + "os_name == 'a'" + ")" * 5000},
    "aliases": {"environment.yml": f"{LAUGHS}dependencies: *a59\n"},
    "aliased selectors": {"environment.yml": f"{MERGES}dependencies: [*a59]\n"},
    "alias of itself": {"environment.yml": "dependencies: [&a {sel(linux): *a}]\n"},
    "aliases in a lock": {"conda-lock.yml": f"{LAUGHS}{CONDA_LOCK}*a59\npackage: *a59\n"},
    "doubling includes": {f"{n}.txt": f"-r {n + 1}.txt\n" * 2 * (n < 40) for n in range(41)},
    "chain of includes": {f"{n}.txt": f"-r {n + 1}.txt\n" * (n < 600) for n in range(601)},
    "endless include": {"r.txt": "-r /dev/zero\n"},
    "many requirements": {"r.txt": "".join(f"a{n}\n" for n in range(99_000))},
    "many dependencies": {"environment.yml": "dependencies:\n" + "- a\n" * 99_000},
    "many in a pyproject": {"pyproject.toml": PROJECT + "[" + '"a",\n' * 99_000 + "]"},
    "blank lines": {"r.txt": "\n" * 3_000_000},
    "long line": {"r.txt": "http://a/" * 300_000},
    "long continuation": {"r.txt": "a \\\n" + "--hash=sha256:0 \\\n" * 99_000},
    "long number": {"pyproject.toml": f"{PROJECT}[]\nx = {'1' * 9000}\n"},
    "checkpoint": {"model.pt": 3 * 2**30},
}


def refusal(folder, variables, *words):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    done = subprocess.run(
        [sys.executable, "-m", "toolpin", *words],
        cwd=folder,
        env=variables,
        preexec_fn=capped,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr[:7]) == (1, "error: "), done.stderr[-999:]
    assert len(done.stderr.splitlines()) <= 6
    assert len(done.stderr) < 600
    return done.stderr


@pytest.mark.parametrize("case", CASES)
def test_an_absurd_file(project, outer_environment, case):
    for name, content in CASES[case].items():
        (path := project.root / name).write_text(content if isinstance(content, str) else "")
        if isinstance(content, int):
            os.truncate(path, content)
    first, variables = next(iter(CASES[case])), outer_environment | project.variables
    refusal(project.root, variables, "init", "new", "--cpu", "--from", first)
    refusal(project.root, variables, "diff", first, first)


@pytest.mark.parametrize("name", ["pixi.toml", "pixi.lock"])
def test_a_checkpoint_in_place_of_a_workspaces_file(workspace, outer_environment, name):
    workspace("run", "true")
    os.truncate(workspace.root / name, 5 * 2**30)
    for words in (["info"], ["run", "true"]):
        assert " MB" in refusal(workspace.root, outer_environment | workspace.variables, *words)
