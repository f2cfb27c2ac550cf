"""Every command on a small and a large workspace, and on projects, which are only locked."""

import os
import shlex
import shutil
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from benchmarks.speed.cases import CASES, HELP, RUN, Case, Kind
from benchmarks.speed.explaining import SAMPLES
from benchmarks.speed.programs import TOOLPIN, Failed, Timing, output_of, table, timed
from toolpin.workspace.model import Workspace

MOST_OF_PIXI, MOST_HELP_SECONDS = 0.6, 0.150
_INSTANT_TURNS = 21
_SMALL = ["--cpu", "--python", "3.12"]
_LARGE = ["--torch", "2.11", "--torch-from", "pypi", "--python", "3.12", "--gpu", "h100"]


class Subject:
    """One workspace. Each turn starts from the files that `init` wrote."""

    def __init__(self, kind: Kind, folder: Path, project: Path | None = None) -> None:
        self.kind, self.folder, self._out = kind, folder, folder.with_suffix(".out")
        self._flags = _SMALL if kind == "small" else _LARGE
        self._flags = [*self._flags, *(["--from", str(project)] if project else [])]
        folder.mkdir()
        output_of(TOOLPIN, "init", *self._flags, cwd=folder)
        if not project:
            output_of(TOOLPIN, "install", cwd=folder)
        self._saved = {path: path.read_bytes() for path in folder.glob("pixi.*")}
        workspace, prefix = Workspace.at(folder), folder / ".pixi" / "envs" / "default"
        locked = workspace.locked(None)
        name = "/".join(project.parts[-2:]) if project else f"The {kind} workspace"
        self.title = f"{name}: {len(locked.conda)} conda and {len(locked.pypi)} PyPI packages"
        self._programs = {
            "toolpin": [TOOLPIN],
            "pixi": [str(workspace.pixi().program)],
            "uv": [find_uv_bin(), "--no-python-downloads"],
            "pip": [sys.executable, "-m", "pip"],
        }
        self._places = {
            "prefix": prefix,
            "python": prefix / "bin" / "python",
            "project": project,
            "out": self._out,
            "log": SAMPLES / "arch-list-empty" / "cmake-native-no-gpu.log",
        }

    def ours(self, case: Case) -> Timing:
        self._reset(case.before, case.without)
        flags = self._flags if case.words == "init" else []
        return timed(
            [*self._command(f"toolpin {case.words}"), *flags], cwd=self.folder, saying=case.saying
        )

    def theirs(self, case: Case) -> Timing | None:
        """`None` if there is no baseline, or it refuses this workspace."""
        if not case.baseline:
            return None
        self._reset(case.before, case.baseline_without)
        variables = {**os.environ, "CONDA_OVERRIDE_CUDA": "99"}
        try:
            return timed(self._command(case.baseline), env=variables, cwd=self.folder)
        except Failed as failure:
            print(f"{self.title}: {failure}"[:400], file=sys.stderr)
            return None

    def _command(self, line: str) -> list[str]:
        program, *words = (word.format_map(self._places) for word in shlex.split(line))
        return [*self._programs.get(program, [program]), *words]

    def _reset(self, before: str, without: Sequence[str]) -> None:
        for path, data in self._saved.items():
            if not path.exists() or path.read_bytes() != data:  # A new time is a change too.
                path.write_bytes(data)
        shutil.rmtree(self._out, ignore_errors=True)
        self._out.mkdir()
        if before:
            output_of(*self._command(f"toolpin {before}"), cwd=self.folder)
        for path in (self.folder / name for name in without):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _median(timings: Sequence[Timing]) -> Timing:
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def _measure(
    subject: Subject, case: Case, rounds: int, quick: bool
) -> tuple[Timing, Timing | None]:
    unclocked = int(case.fills_cache or not (quick or case.is_slow))
    count = _INSTANT_TURNS * rounds if case.is_instant else 1 if case.is_slow else rounds
    turns = [(subject.ours(case), subject.theirs(case)) for _ in range(unclocked + count)]
    theirs = [one for _, one in turns[unclocked:] if one]
    return _median([one for one, _ in turns[unclocked:]]), _median(theirs) if theirs else None


def _row(case: Case, ours: Timing, theirs: Timing | None) -> tuple[str, ...]:
    own = f"`{case.words}`", f"{ours.cpu:.2f}", f"{ours.wall:.2f}"
    name = "`openssl sha256`" if case.words == "verify" else f"`{case.baseline}`"
    if not theirs:
        return *own, f"{name} fails" if case.baseline else "", "", "", "", ""
    ratios = f"{ours.cpu / theirs.cpu:.1f}×", f"{ours.wall / theirs.wall:.1f}×"
    return *own, name, f"{theirs.cpu:.2f}", f"{theirs.wall:.2f}", *ratios


def _is_on_target(case: Case, ours: Timing, theirs: Timing | None) -> bool:
    if case is RUN:
        return bool(theirs and ours.wall <= MOST_OF_PIXI * theirs.wall)
    return case is not HELP or ours.wall < MOST_HELP_SECONDS


def report(projects: Sequence[Path], named: Sequence[str], rounds: int, *, quick: bool) -> bool:
    """`named` are the commands to time; none means all."""
    os.environ["XDG_DATA_HOME"] = os.path.abspath("data")  # For the Jupyter kernel.
    os.environ["JUPYTER_DATA_DIR"] = os.path.abspath("data/jupyter")
    cases = [one for one in CASES if one.words.split()[0] in named]
    cases = cases or [one for one in CASES if not (quick and one.is_slow)]
    subjects: list[tuple[Kind, Path | None]] = [("small", None), ("large", None)]
    subjects += (("project", path) for path in projects)
    head = ("Command", "CPU s", "Wall s", "Baseline", "CPU s", "Wall s", "CPU ratio", "Wall ratio")
    met = []
    for number, (kind, project) in enumerate(subjects):
        if not (own := [one for one in cases if kind in one.on]):
            continue
        subject = Subject(kind, Path(f"{kind}-{number}").absolute(), project)
        found = [(one, *_measure(subject, one, rounds, quick)) for one in own]
        print(f"{subject.title}\n\n{table(head, *(_row(*one) for one in found))}", flush=True)
        met += [_is_on_target(*one) for one in found]
        shutil.rmtree(subject.folder)
    return all(met)
