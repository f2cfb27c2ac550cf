"""Lock, install and compile with every torch minor: conda-forge's builds, and PyPI's wheels.

    python benchmarks/survey.py --temporary-cache      # every row
    python benchmarks/survey.py 2.5+cu126 2.8+cpu      # these rows, in this order
    python benchmarks/survey.py cuda --missing         # the CUDA rows that have no result yet
    python benchmarks/survey.py wheel --nvcc-from DIR  # PyPI's wheels; DIR is a CUDA 11 toolkit
    python benchmarks/survey.py --table                # only print what is recorded

Results accumulate in `--results`, beside one log for each row. The exit status is 1 if a selected
row neither passed nor was refused by `toolpin init`.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from toolpin import folders
from toolpin.lock.choose.search import Resolver
from toolpin.system.detect import conda_platform
from toolpin.system.network.repodata import Channels
from toolpin.toolchain.pypi import torch_wheels
from toolpin.toolchain.versions import major, minor, release
from toolpin.tools.caches import Caches
from toolpin.workspace.model import Workspace

OLDEST = "1.13"
STEP_SECONDS = 1800
REPOSITORY = Path(__file__).resolve().parents[1]
EXTENSION = REPOSITORY / "tests" / "data" / "extension"
REFUSAL = re.compile(r"no toolchain for .*? torch [^:]*: (.*?) (?:torch [^:]*|hint):")

# torch's headers have been compiled by then, so these sources only exercise the build driver.
SETUPTOOLS_BUILD = """
import ctypes, pathlib, setuptools, torch
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

kind, source = (CUDAExtension, "tiny.cu") if torch.version.cuda else (CppExtension, "tiny.cpp")
pathlib.Path(source).write_text('extern "C" int answer() { return 42; }')
setuptools.setup(
    name="tiny", py_modules=[], ext_modules=[kind("tiny", [source])],
    cmdclass={"build_ext": BuildExtension}, script_args=["build_ext", "--build-lib", "tiny"],
)
[library] = pathlib.Path("tiny").glob("*.so")
assert ctypes.CDLL(str(library.resolve())).answer() == 42
print(setuptools.__version__)
"""

RECIPES_RUN = """
import importlib, sys, torch

try:
    for name in sys.argv[1:]:
        importlib.import_module(name)
except ImportError as error:
    print(error)
    sys.exit()
from toolpin_kernels.cpu_adam import CPUAdam

torch.manual_seed(0)
start, gradient = torch.randn(2, 1000)
ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
for parameter, kind in ((ours, CPUAdam), (theirs, torch.optim.AdamW)):
    parameter.grad = gradient.clone()
    kind([parameter], lr=0.1, weight_decay=0.1).step()
torch.testing.assert_close(ours, theirs)
print("stepped")
"""


@dataclass(frozen=True)
class Row:
    torch: str
    cuda: str | None
    is_wheel: bool = False
    nvcc_from: str | None = None

    @property
    def kind(self) -> str:
        return "wheel" if self.is_wheel else "cuda" if self.cuda else "cpu"

    @property
    def name(self) -> str:
        if self.is_wheel:
            return f"{self.torch}+wheel"
        return f"{self.torch}+{'cu' + self.cuda.replace('.', '') if self.cuda else 'cpu'}"

    @property
    def flags(self) -> list[str]:
        target = ["--gpu", "h100", "--cuda", self.cuda] if self.cuda else ["--cpu"]
        if self.is_wheel:  # The oldest wheels have no code for an H100.
            target = ["--gpu", "a100", "--cuda", self.cuda or ""]
        target += ["--nvcc-from", self.nvcc_from] if self.nvcc_from else []
        return [
            "--torch",
            self.torch,
            "--torch-from",
            "pypi" if self.is_wheel else "conda",
            *target,
        ]


@dataclass
class Result:
    outcome: str = "not run"
    detail: str = ""
    versions: dict[str, Any] = field(default_factory=dict)


class Failure(Exception):
    def __init__(self, step: str, output: str) -> None:
        self.step, self.output = step, output


@dataclass
class Trial:
    root: Path
    variables: dict[str, str]
    log: Path

    def toolpin(self, step: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        started = time.perf_counter()
        try:
            done = subprocess.run(
                [sys.executable, "-m", "toolpin", *arguments],
                cwd=self.root,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=STEP_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise Failure(step, f"no end within {STEP_SECONDS} s") from error
        with self.log.open("a") as log:
            log.write(f"## {step}: {time.perf_counter() - started:.0f} s\n")
            log.write(done.stdout + done.stderr)
        if done.returncode:
            raise Failure(step, done.stdout + done.stderr)
        return done

    def python(self, step: str, *arguments: str | Path) -> str:
        """The last line that the environment's Python prints."""
        return self.toolpin(step, "run", "python", *arguments).stdout.splitlines()[-1]


def discover(cuda_11: str | None) -> list[Row]:
    """One row for each torch minor and build that the channel or PyPI has, CUDA rows first."""
    channels = Channels(["conda-forge"], conda_platform(), Workspace.at(Path.cwd()).connection)
    rows = {
        Row(minor(torch.version), torch.cuda)
        for torch in Resolver(channels).torches("conda")
        if release(torch.version) >= release(OLDEST)
    }
    rows |= {
        Row(minor(torch.version), torch.cuda, True, cuda_11 if major(torch.cuda) == 11 else None)
        for torch in torch_wheels.builds(conda_platform())
        if torch.cuda and not torch.tag
    }
    return sorted(
        rows, key=lambda r: (not r.is_wheel, not r.cuda, release(r.torch), release(r.cuda or ""))
    )


def select(rows: list[Row], names: list[str]) -> list[Row]:
    chosen = []
    for name in names:
        found = [r for r in rows if name in (r.name, r.torch, r.kind)]
        if not found:
            sys.exit(f"no row is called {name}; there are {', '.join(r.name for r in rows)}")
        chosen += found
    return list(dict.fromkeys(chosen)) or rows


def survey(row: Row, workspace: Trial) -> Result:
    result = Result("passes")
    try:
        workspace.toolpin("init", "init", *row.flags)
        info = json.loads(workspace.toolpin("info", "info", "--json").stdout)
        result.versions = info["toolchain"]
        workspace.toolpin("install", "install")
        result.versions["setuptools"] = workspace.python("setuptools", "-c", SETUPTOOLS_BUILD)
        check_extension(workspace, result.versions)
        result.detail = beside_wheels(workspace) if row.is_wheel else check_recipes(row, workspace)
    except Failure as failure:
        lines = [line.strip() for line in failure.output.strip().splitlines()] or [""]
        refusal = REFUSAL.search(" ".join(lines))
        if failure.step == "init" and refusal:
            return Result("refused", refusal[1])
        gist = next((line for line in lines if "error" in line.lower()), lines[-1])
        return Result("FAILS", f"{failure.step}: {gist[-160:]}", result.versions)
    return result


def check_extension(workspace: Trial, locked: dict[str, Any]) -> None:
    """The stock extension builds, computes, and was compiled by the locked compilers."""
    report = json.loads(workspace.python("extension", EXTENSION / "report.py"))
    expected = {"doubled": [2.0, 5.0], "gcc": locked["gcc"]}
    if locked["nvcc"]:
        first, second = map(int, minor(locked["nvcc"]).split("."))
        expected |= dict.fromkeys(("nvcc", "headers"), first * 1000 + second * 10)
    own = (str(workspace.root), locked["nvcc_from"] or str(workspace.root))
    foreign = [path for path in report["runtimes"] if not path.startswith(own)]
    if (
        foreign
        or report["runtimes"][1:]
        or any(report[name] != value for name, value in expected.items())
    ):
        raise Failure("extension", f"expected {expected}, got {report}")


def beside_wheels(workspace: Trial) -> str:
    """How much the environment has on top of its PyPI packages."""
    prefix = workspace.root / ".pixi" / "envs" / "default"
    command = ["du", "--summarize", "--bytes", "--exclude=site-packages", str(prefix)]
    return f"{int(subprocess.check_output(command).split()[0]) / 1e9:.2f} GB beside the wheels"


def check_recipes(row: Row, workspace: Trial) -> str:
    """Every recipe builds and imports, and a CPUAdam step matches torch's; returns a remark."""
    built = workspace.toolpin("build", "build")
    modules = re.findall(r"Built (toolpin_kernels\.\w+)", built.stdout + built.stderr)
    said = workspace.python("recipes", "-c", RECIPES_RUN, *modules)
    is_too_old = major(row.torch) < 2
    if ("needs torch 2" if is_too_old else "stepped") not in said:
        raise Failure("recipes", said)
    return "the recipes say that they need torch 2" if is_too_old else ""


@contextlib.contextmanager
def temporary_cache() -> Iterator[Path]:
    """A package cache that borrows what the usual one holds, and keeps its downloads to itself."""
    usual = Caches.of().root
    with tempfile.TemporaryDirectory(prefix="toolpin-survey-cache-") as name:
        cache = Path(name)
        (cache / "pkgs").mkdir()
        if (usual / "repodata").is_dir():
            (cache / "repodata").symlink_to(usual / "repodata")
        for entry in usual.glob("pkgs/[!.]*"):
            if entry.is_dir():
                (cache / "pkgs" / entry.name).symlink_to(entry)
            else:
                shutil.copy(entry, cache / "pkgs")
        yield cache


def run_row(row: Row, cache: Path | None, log: Path) -> Result:
    log.write_text("")
    with tempfile.TemporaryDirectory(prefix="toolpin-survey-") as name:
        root = Path(name).resolve()
        variables = {**os.environ, "STOCK_ALL_HEADERS": "1"}
        if cache:
            variables["PIXI_CACHE_DIR"] = str(cache)
        result = survey(row, Trial(root, variables, log))
    # The next row shares conda's CUDA libraries, and never this torch or its wheels.
    patterns = ("pkgs/*torch-*", "toolpin-files", "toolpin-wheels")
    for package in [path for one in patterns for path in cache.glob(one)] if cache else ():
        if package.is_dir() and not package.is_symlink():
            shutil.rmtree(package)
    return result


def run_rows(rows: list[Row], results: Path, use_temporary_caches: bool) -> None:
    with contextlib.ExitStack() as everything:
        caches: dict[str | None, tuple[Path, contextlib.ExitStack]] = {}
        for index, row in enumerate(rows):
            if use_temporary_caches and row.cuda not in caches:
                owner = everything.enter_context(contextlib.ExitStack())
                caches[row.cuda] = owner.enter_context(temporary_cache()), owner
            cache = caches[row.cuda][0] if caches else None
            result = run_row(row, cache, results / f"{row.name}.log")
            (results / f"{row.name}.json").write_text(json.dumps(asdict(result), indent=2))
            print(f"{row.name}: {result.outcome} {result.detail}", file=sys.stderr, flush=True)
            if cache and all(later.cuda != row.cuda for later in rows[index + 1 :]):
                caches.pop(row.cuda)[1].close()


def recorded(row: Row, results: Path) -> Result:
    path = results / f"{row.name}.json"
    return Result(**json.loads(path.read_text())) if path.exists() else Result()


def table(rows: list[Row], results: Path) -> str:
    head = "| torch | Build | From | nvcc | g++ | Python | setuptools | Result |"
    lines = [head, "|---" * 8 + "|"]
    for row in rows:
        result = recorded(row, results)
        versions = result.versions
        cells = [
            versions.get("torch", row.torch),
            f"CUDA {versions.get('torch_cuda', row.cuda)}" if row.cuda else "CPU",
            "PyPI" if row.is_wheel else "conda-forge",
            *(versions.get(part) or "" for part in ("nvcc", "gcc", "python", "setuptools")),
            ": ".join(filter(None, (result.outcome, result.detail.replace("|", "\\|")))),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="such as `2.5+cu126`, `2.5+wheel`, `2.5` or `cpu`")
    parser.add_argument("--nvcc-from", metavar="DIR", help="a toolkit for the wheels of CUDA 11")
    parser.add_argument("--results", type=Path, default=folders.cache() / "survey", metavar="DIR")
    parser.add_argument("--missing", action="store_true", help="skip rows that have a result")
    parser.add_argument("--table", action="store_true", help="run nothing")
    parser.add_argument(
        "--temporary-cache",
        action="store_true",
        help="download into one cache for each CUDA version, deleted after its last row",
    )
    options = parser.parse_args()
    rows = discover(options.nvcc_from)
    chosen = select(rows, options.rows)
    if not options.table:
        options.results.mkdir(parents=True, exist_ok=True)
        done = [r for r in chosen if options.missing and recorded(r, options.results) != Result()]
        run_rows([r for r in chosen if r not in done], options.results, options.temporary_cache)
    print(table(rows, options.results))
    return any(recorded(row, options.results).outcome == "FAILS" for row in chosen)


if __name__ == "__main__":
    status = int(main())
    sys.stdout.flush()
    os._exit(status)  # py-rattler can crash while the interpreter shuts down.
