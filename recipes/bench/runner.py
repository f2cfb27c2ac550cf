"""Find the cases of the built recipes; check each, then time it."""

from __future__ import annotations

import difflib
import gc
import importlib
import json
import sys
import traceback
from pathlib import Path
from typing import Any, Iterable, Sequence

import torch

from . import machine
from .case import Call, Case, Workload, WrongResult
from .report import KERNEL, Remark, Report, Result, UsageError
from .timing import FULL, QUICK, Contestant, Probe, Timing, race, wait_for

_PACKAGE = __name__.rsplit(".", 2)[0]
_FOLDER = Path(__file__).parent.parent


def run(recipes: Sequence[str], cases: Sequence[str], quick: bool) -> Report:
    """Measure the `cases` of `recipes`. An empty list means all."""
    builds = _builds(recipes)
    report = Report(machine.describe(), next(iter(builds.values()))["toolchain"])
    found = {
        (name, device): listed
        for name, build in builds.items()
        for device, listed in _cases(name, build["device"], report).items()
    }
    every = [case for listed in found.values() for case in listed]
    for wanted in cases:
        if every and not any(_matches(case, [wanted]) for case in every):
            known = dict.fromkeys(name for case in every for name in (case.name, case.label))
            raise _unknown("case", wanted, known)

    for (name, device), listed in found.items():
        if cases:
            chosen = [case for case in listed if _matches(case, cases)]
        else:
            chosen = [case for case in listed if case.default and (case.quick or not quick)]
        if not _has(device):
            continue
        if chosen:
            _Run(name, torch.device(device), quick, report).measure(chosen)
        elif listed and not cases:
            report.skipped.append(Remark(name, None, "its cases run only when `--case` names them"))
    return report


def _builds(names: Sequence[str]) -> dict[str, Any]:
    paths = {path.parent.name: path for path in sorted(_FOLDER.glob("*/build.json"))}
    if not paths:
        raise UsageError(f"`{_FOLDER}` contains no built recipe", "run `toolpin build`")
    for name in names:
        if name not in paths:
            raise _unknown("built recipe", name, paths)
    return {name: json.loads(paths[name].read_text()) for name in names or paths}


def _unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    close = difflib.get_close_matches(name, list(known), n=1)
    choices = ", ".join(f"`{choice}`" for choice in close or known)
    hint = f"did you mean {choices}?" if close else f"choose from {choices}"
    return UsageError(f"there is no {kind} `{name}`", hint)


def _matches(case: Case, wanted: Sequence[str]) -> bool:
    return case.name in wanted or case.label in wanted


def _has(device: str) -> bool:
    return device != "cuda" or torch.cuda.is_available()


def _cases(recipe: str, built_for: str, report: Report) -> dict[str, list[Case]]:
    """List the cases for each of the recipe's `DEVICES`, by default the device of its build."""
    found: dict[str, list[Case]] = {}
    devices = [built_for]
    if (_FOLDER / recipe / "benchmark.py").is_file():
        try:
            module = importlib.import_module(f"{_PACKAGE}.{recipe}.benchmark")
            devices = getattr(module, "DEVICES", devices)
            found = {device: list(module.cases(torch.device(device))) for device in devices}
        except Exception as error:
            # A kernel for a missing GPU may fail to import; one that has a CPU path may not.
            if any(map(_has, devices)):
                report.failures.append(Remark(recipe, None, _explain(error, recipe)))
    elif _has(built_for):
        report.skipped.append(Remark(recipe, None, "it has no `benchmark.py`"))
    if built_for == "cuda" and not all(map(_has, devices)):
        why = "there is no usable GPU" if torch.version.cuda else "this torch has no CUDA"
        part = "its CUDA code was " if any(map(_has, devices)) else ""
        report.skipped.append(Remark(recipe, None, f"{part}built but not run: {why}"))
    return found


def _explain(error: Exception, recipe: str) -> str:
    """Describe the error, with the line of the recipe that led to it."""
    if isinstance(error, WrongResult):
        return f"wrong result: {error}"
    folder = _FOLDER / recipe
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if folder in Path(frame.filename).parents]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _out_of_memory(error: Exception) -> bool:
    if isinstance(error, (MemoryError, torch.cuda.OutOfMemoryError)):
        return True
    return "can't allocate memory" in str(error)


class _Run:
    """The measurements of one recipe, added to `report` as they are made."""

    def __init__(self, recipe: str, device: torch.device, quick: bool, report: Report) -> None:
        self.recipe = recipe
        self.device = device
        self.effort = QUICK if quick else FULL
        self.report = report

    def measure(self, cases: Sequence[Case]) -> None:
        probe = None
        for case in cases:
            try:
                gc.collect()
                probe = probe or Probe(self.device, self.effort, machine.free_memory(self.device))
                free = machine.free_memory(self.device)
                if case.memory > free:
                    sizes = f"{case.memory / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free"
                    self._skip(case.label, f"it needs {sizes}")
                    continue
                print(f"Measuring {self.recipe} {case.label}", file=sys.stderr, flush=True)
                self._measure(case, probe)
            except Exception as error:
                if _out_of_memory(error):
                    self._skip(case.label, "it ran out of memory")
                else:
                    reason = _explain(error, self.recipe)
                    self.report.failures.append(Remark(self.recipe, case.label, reason))

    def _skip(self, case: str | None, reason: str) -> None:
        remark = Remark(self.recipe, case, reason)
        if remark not in self.report.skipped:
            self.report.skipped.append(remark)

    def _measure(self, case: Case, probe: Probe) -> None:
        torch.manual_seed(0)
        workload = case.setup()
        workload.check()
        workload.kernel()
        calls = {KERNEL: workload.kernel, **self._working_baselines(case, workload)}
        for variant, before in workload.variants.items():
            contestants = [Contestant(probe), *(Contestant(c, before) for c in calls.values())]
            probed, *timings = race(contestants, self.device, self.effort)
            self._add(case, variant, dict(zip(calls, timings)), probe.traffic / probed.median)

    def _working_baselines(self, case: Case, workload: Workload) -> dict[str, Call]:
        working = {}
        for name, call in workload.rivals.items():
            try:
                call()
                wait_for(self.device)
            except Exception as error:
                if _out_of_memory(error):
                    self._skip(case.label, f"the baseline `{name}` ran out of memory")
                else:
                    cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
                    self._skip(None, f"the baseline `{name}` failed in {case.dtype_name}: {cause}")
            else:
                working[name] = call
        return working

    def _add(self, case: Case, variant: str, timings: dict[str, Timing], bandwidth: float) -> None:
        limit = case.traffic / bandwidth
        best = min((t.median for name, t in timings.items() if name != KERNEL), default=None)
        for name, timing in timings.items():
            self.report.results.append(
                Result(
                    recipe=self.recipe,
                    case=case.name,
                    dtype=case.dtype_name,
                    variant=variant,
                    device=self.device.type,
                    implementation=name,
                    median_ms=timing.median * 1e3,
                    p20_ms=timing.low * 1e3,
                    p80_ms=timing.high * 1e3,
                    samples=timing.samples,
                    bandwidth_gb_s=bandwidth / 1e9,
                    limit_ms=limit * 1e3,
                    share_of_limit=limit / timing.median,
                    speedup=best / timing.median if best and name == KERNEL else None,
                )
            )
