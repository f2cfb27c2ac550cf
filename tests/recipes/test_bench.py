"""The benchmark harness, over recipes written in plain torch."""

import importlib
import json
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
import torch

RECIPES = Path(__file__).resolve().parents[2] / "recipes"
TOOLCHAIN = {"nvcc": "12.9.86", "gcc": "14.3.0", "archs": ["9.0"]}

DOUBLE = """
import os, torch
from ..bench import Case, Workload, check_close

def setup():
    x = torch.rand(1000)
    os.write(1, b"noise from C\\n")
    return Workload(
        kernel=lambda: x * {factor},
        check=lambda: check_close("y", x * {factor}, 2 * x.double()),
        rivals={{"torch": lambda: x + x, "broken": lambda: 1 / 0}},
    )

def cases(device):
    yield Case("small", torch.float32, setup, traffic=8000, memory=8000)
    yield Case("huge", torch.float32, setup, traffic=8000, memory=10**18)
    yield Case("slow", torch.bfloat16, setup, traffic=8000, memory=8000, quick=False)
"""


class Package:
    """A package of its own with the harness in it, as `toolpin build` would lay it out."""

    name = "kernels_under_test"

    def __init__(self, folder, capfd):
        self.folder, self.capfd = folder / self.name, capfd
        for shared in ("bench", "_adam"):
            shutil.copytree(RECIPES / shared, self.folder / shared)
        for file in RECIPES.glob("*.py"):
            shutil.copy(file, self.folder)

    def add(self, recipe, benchmark, device="cpu"):
        (self.folder / recipe).mkdir()
        build = {"format": 1, "recipe": recipe, "device": device, "toolchain": TOOLCHAIN}
        (self.folder / recipe / "build.json").write_text(json.dumps(build))
        if benchmark:
            (self.folder / recipe / "benchmark.py").write_text(textwrap.dedent(benchmark))

    def module(self, name):
        importlib.invalidate_caches()
        return importlib.import_module(f"{self.name}.{name}")

    def bench(self, *arguments):
        code = self.module("bench.__main__").main(["--quick", *arguments])
        return (code, *self.capfd.readouterr())


@pytest.fixture
def package(tmp_path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(str(tmp_path))
    made = Package(tmp_path, capfd)
    small = made.module("bench.timing").Effort(3, 0.0, 1e-4, 1 << 20)
    monkeypatch.setattr(made.module("bench.runner"), "QUICK", small)
    yield made
    for name in [name for name in sys.modules if name.startswith(Package.name)]:
        del sys.modules[name]


def test_json_names_the_toolchain_the_torch_and_every_result(package):
    package.add("double", DOUBLE.format(factor=2))
    code, out, err = package.bench("--json")
    report = json.loads(out)
    assert (code, report["format"], report["failures"]) == (0, 1, [])
    assert "noise from C" in err
    assert report["toolchain"] == TOOLCHAIN
    assert report["machine"]["torch"] == torch.__version__
    ours, baseline = report["results"]
    assert (ours["recipe"], ours["case"], ours["device"]) == ("double", "small", "cpu")
    assert (ours["implementation"], baseline["implementation"]) == ("toolpin", "torch")
    assert ours["p20_ms"] <= ours["median_ms"] <= ours["p80_ms"]
    assert ours["speedup"] == pytest.approx(baseline["median_ms"] / ours["median_ms"])
    assert ours["limit_ms"] == pytest.approx(8000 / ours["bandwidth_gb_s"] / 1e6)
    assert ours["share_of_limit"] == pytest.approx(ours["limit_ms"] / ours["median_ms"])
    baseline_note, memory_note = report["skipped"]
    assert "`broken` failed in fp32: ZeroDivisionError" in baseline_note["reason"]
    assert memory_note["case"] == "huge/fp32"


@pytest.mark.parametrize("name", ["small", "batch-64-heads-32-length-16384-forward"])
def test_the_table_fits_80_columns(package, name):
    package.add("double", DOUBLE.format(factor=2).replace("small", name))
    code, out, _ = package.bench()
    assert code == 0
    assert max(map(len, out.splitlines())) <= 80
    for text in ("nvcc 12.9.86", torch.__version__, f"{name}/fp32", "speed-up", "huge/fp32"):
        assert text in out


@pytest.mark.parametrize("factor", ["2.001", "float('nan')"])
def test_a_wrong_kernel_fails_untimed_and_the_others_still_run(package, factor):
    package.add("bad", DOUBLE.format(factor=factor))
    package.add("good", DOUBLE.format(factor=2))
    code, out, err = package.bench("--json")
    assert code == 1
    assert "error: bad small/fp32: wrong result" in err
    assert {row["recipe"] for row in json.loads(out)["results"]} == {"good"}


def test_a_mistake_in_a_benchmark_is_shown_with_its_line(package):
    package.add("mine", "def cases(device):\n    return undefined")
    code, _, err = package.bench()
    assert code == 1
    assert "NameError" in err
    assert "(benchmark.py, line 2)" in " ".join(err.split())


def test_what_cannot_run_is_said_and_is_no_failure(package, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    package.add("gpu", DOUBLE.format(factor=2), device="cuda")
    package.add("plain", None)
    code, out, _ = package.bench("--case", "small")
    assert code == 0
    assert "skipped: gpu: built but not run" in out
    assert "skipped: plain: it has no `benchmark.py`" in out


@pytest.mark.parametrize("case", ["slow", "slow/bf16"])
def test_a_named_case_runs_alone(package, case):
    package.add("double", DOUBLE.format(factor=2))
    _, out, _ = package.bench("double", "--case", case, "--json")
    assert {row["case"] for row in json.loads(out)["results"]} == {"slow"}


@pytest.mark.parametrize(
    ("arguments", "hint"), [(["duoble"], "double"), (["--case=smal"], "small")]
)
def test_an_unknown_name_is_a_usage_error(package, arguments, hint):
    package.add("double", DOUBLE.format(factor=2))
    code, out, err = package.bench(*arguments)
    assert (code, out) == (2, "")
    assert f"did you mean `{hint}`?" in err


def test_contestants_take_turns_and_only_their_calls_are_on_the_clock(package, monkeypatch):
    timing = package.module("bench.timing")
    log = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(seconds for _, seconds in log))
    a = timing.Contestant(lambda: log.append(("a", 2)))
    b = timing.Contestant(lambda: log.append(("b", 3)), before=lambda: log.append(("", 100)))
    found = timing.race([a, b], torch.device("cpu"), timing.Effort(3, 0, 1, 0))
    assert [(each.median, each.samples) for each in found] == [(2, 3), (3, 3)]
    assert "".join(name for name, _ in log) == "aabb" + "ab" + "ba" + "ab"


def test_a_slow_first_call_does_not_shorten_the_samples(package, monkeypatch):
    timing = package.module("bench.timing")
    log = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(log))
    slow_at_first = timing.Contestant(lambda: log.append(1 if log else 50))
    timing.race([slow_at_first], torch.device("cpu"), timing.Effort(3, 0, 10, 0))
    assert len(log) == 2 + 3 * 10


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": "5000",
            "sys/fs/cgroup/job/memory.current": "3000",
            "sys/fs/cgroup/job/memory.stat": "anon 2000\ninactive_file 1000",
        },
        {
            "proc/self/cgroup": "5:cpu:/\n4:memory:/outside/the/container",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "2000",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_cgroup_bounds_the_free_memory(package, tmp_path, files):
    for name, text in {"proc/meminfo": "MemAvailable:   1000 kB", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert package.module("bench.machine").free_host_memory(tmp_path) == 3000


def test_the_adam_cases_have_gpt2s_parameters(package):
    shapes = package.module("_adam.benchmark").SHAPES
    sizes = {
        name: (len(each), sum(torch.Size(shape).numel() for shape in each))
        for name, each in shapes.items()
    }
    assert sizes == {
        "gpt2-124m": (148, 124_439_808),
        "gpt2-1.5b": (580, 1_557_611_200),
        "lora": (448, 448 * 65_536),
        "tiny": (2000, 2000 * 4096),
    }


ADAM = """
import torch
from .._adam import benchmark
from ..adam_reference import adam_step

class Adam(torch.optim.Optimizer):
    def __init__(self, params, **settings):
        super().__init__(params, {{}})
        self.settings = {{**settings, **{change}}}

    def step(self):
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            state["step"] = state.get("step", 0) + 1
            m, v = (state.setdefault(k, torch.zeros_like(p)) for k in ("exp_avg", "exp_avg_sq"))
            new = adam_step(p, p.grad, m, v, state["step"], **self.settings)
            for old, value in zip((p.data, m, v), new):
                old.view(-1)[:{end}] = value.view(-1)[:{end}]

def cases(device):
    benchmark.SHAPES = {{"tiny": [(33, 7), (1001,)]}}
    benchmark._CHECKED_ELEMENTS["cpu"] = 300
    return benchmark.adam_cases(device, Adam, Adam)
"""


@pytest.mark.parametrize(
    ("change", "end", "failures"),
    [
        ({}, None, 0),
        ({}, -1, 2),
        ({"weight_decay": 0.0}, None, 2),
        ({"adamw": False}, None, 2),
        ({"bias_correction": False}, None, 2),
        ({"eps": 0.0}, None, 2),
        ({"betas": (0.9, 0.999)}, None, 2),
    ],
)
def test_the_adam_check_catches_each_fault_in_both_dtypes(package, change, end, failures):
    package.add("adam", ADAM.format(change=change, end=end))
    report = json.loads(package.bench("--json")[1])
    assert [row["reason"][:12] for row in report["failures"]] == ["wrong result"] * failures
    variants = {row["variant"] for row in report["results"]}
    assert variants == (set() if failures else {"grads kept", "grads new"})


def test_a_recipe_for_two_devices_runs_on_those_that_are_there(package, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    package.add("both", DOUBLE.format(factor=2) + 'DEVICES = ("cuda", "cpu")', device="cuda")
    code, out, _ = package.bench()
    assert code == 0
    assert "both on cpu" in out
    assert "its CUDA code was built but not run" in out


@pytest.fixture
def saved(package, tmp_path):
    """A real report, and a way to save it with changes."""
    package.add("double", DOUBLE.format(factor=2))
    text = package.bench("--json")[1]

    def save(name, change=lambda report: None, encoding="utf-8"):
        change(report := json.loads(text))
        (tmp_path / name).write_text(json.dumps(report), encoding)
        return str(tmp_path / name)

    return save


def timed(*milliseconds):
    def change(report):
        for row, median in zip(report["results"], milliseconds):
            row.update(median_ms=median, p20_ms=0.99 * median, p80_ms=1.01 * median)

    return change


def test_compare_names_what_changed_and_judges_each_time(package, saved):
    def earlier(report):
        timed(2.0, 5.0)(report)
        report["toolchain"]["gcc"] = "12.4.0"

    arguments = ["--compare", saved("old.json", earlier, "utf-16")]
    arguments += ["--show", saved("new.json", timed(3.0, 5.05))]
    lines = [line.split() for line in package.bench(*arguments)[1].splitlines()]
    assert ["gcc", "12.4.0", "->", "14.3.0"] in lines
    assert ["small/fp32", "toolpin", "2.00", "3.00", "+50.0%", "slower"] in lines
    assert ["torch", "5.00", "5.05", "+1.0%", "same"] in lines
    comparison = json.loads(package.bench(*arguments, "--json")[1])["comparison"]
    assert [row["verdict"] for row in comparison["results"]] == ["slower", "same"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda report: report.update(format=2), "has format 2"),
        (lambda report: report.pop("machine"), "is not a benchmark report"),
        (lambda report: report["results"][0].update(median_ms=0), "is not a benchmark report"),
    ],
)
def test_a_bad_report_is_refused_before_anything_is_measured(package, saved, change, said):
    code, out, err = package.bench("--compare", saved("old.json", change))
    assert (code, out) == (2, "")
    assert said in " ".join(err.split())
    assert "Measuring" not in err


def test_the_page_is_self_contained_and_keeps_names_as_text(package, saved, tmp_path):
    def odd(report):
        report["machine"]["cpu"] = report["results"][0]["case"] = "<script>alert(1)</script>"
        report["results"][0].update(limit_ms=1.0, median_ms=4.0, p20_ms=4.0)
        report["results"][1].update(limit_ms=1.0, median_ms=8.0, p20_ms=8.0)

    report, path = saved("odd.json", odd), tmp_path / "pages" / "report.html"
    assert package.bench("--show", report, "--compare", report, "--html", str(path))[0] == 0
    page = path.read_text()
    assert page.count("&lt;script&gt;alert(1)") == 3
    assert not re.search(r"<script|<link|src=|url\(|https?:", page)
    assert re.findall(r'<rect[^>]*width="([\d.]+)%"', page) == ["24.51", "12.25"]


def test_a_report_with_any_one_value_damaged_is_shown_or_refused(package, saved, tmp_path):
    text = Path(saved("whole.json")).read_text()

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], (dict, list)):
                yield from places(node[key])

    report, path, codes = json.loads(text), tmp_path / "damaged.json", set()
    report["failures"] = [dict(report["skipped"][0])]
    for node, key in list(places(report)):
        whole = node[key]
        for node[key] in (None, "2\ud800", 0, 10**400, float("nan"), [1], {}):
            path.write_text(json.dumps(report))
            codes.add(package.bench(f"--show={path}", f"--html={tmp_path}/page.html")[0])
        node[key] = whole
    assert codes == {1, 2}


def test_the_page_never_replaces_a_report(package, saved):
    report = saved("report.json")
    code, _, err = package.bench("--show", report, "--html", report)
    assert code == 2
    assert "would replace the report" in err
    assert json.loads(Path(report).read_text())["results"]
