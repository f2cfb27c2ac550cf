"""A warm `toolpin init` beside conda-lock and `pixi lock` on the pins that it chooses.

Each tool runs once, untimed, to fill its cache; then they take turns, in an empty folder.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks.speed.programs import TOOLPIN, output_of, table

MOST_BYTES = 10**9


@dataclass(frozen=True)
class Tool:
    name: str
    command: list[str]
    inputs: dict[str, str]
    lock: str


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    files: dict[str, str]


def resident_bytes(pid: int) -> int:
    """The memory of a process and all its descendants, as of now."""
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    return own + sum(resident_bytes(int(child)) for text in lists for child in text.split())


def measure(tool: Tool) -> Sample:
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as output:
        folder = Path(name)
        for file, text in tool.inputs.items():
            (folder / file).write_text(text)
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            tool.command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        _, process.returncode, usage = ended
        if process.returncode or not (folder / tool.lock).exists():
            output.seek(0)
            sys.exit(f"{tool.name} failed:\n{output.read()}")
        files = {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}
    # Sampling can miss a spike, and the kernel's own record covers only the largest process.
    peak = max(peak, usage.ru_maxrss * 1024)
    return Sample(seconds, usage.ru_utime + usage.ru_stime, peak, files)


def conda_lock_inputs(manifest: str) -> dict[str, str]:
    """Convert the manifest's pins and target to conda-lock's two files. JSON is valid YAML."""
    document: dict[str, Any] = tomlkit.parse(manifest).unwrap()
    feature = document["feature"]["toolchain"]
    specs, [platform] = [], feature["platforms"]
    for name, pin in feature["target"][platform]["dependencies"].items():
        words = [pin] if isinstance(pin, str) else [pin["version"], pin["build"]]
        specs.append(" ".join([name, *words]))
    needs = feature["system-requirements"]
    virtual = {"__unix": "0", "__linux": "4.18", "__glibc": needs["libc"]}
    if "cuda" in needs:
        virtual["__cuda"] = needs["cuda"]
    channels = document["workspace"]["channels"]
    environment = {"channels": channels, "platforms": [platform], "dependencies": specs}
    return {
        "environment.yml": json.dumps(environment),
        "virtual-packages.yml": json.dumps({"subdirs": {platform: {"packages": virtual}}}),
    }


def report(pixi: str, flags: list[str], runs: int) -> bool:
    micromamba = shutil.which("micromamba") or sys.exit("conda-lock needs `micromamba` on PATH")
    venv = Path("conda-lock").absolute()
    output_of(sys.executable, "-m", "venv", venv)
    output_of(venv / "bin" / "pip", "install", "conda-lock")
    conda_lock = [str(venv / "bin" / "conda-lock"), "lock", "--conda", micromamba]
    print(output_of(conda_lock[0], "--version"))
    ours = Tool("toolpin init", [TOOLPIN, "init", *flags], {}, "pixi.lock")
    manifest = measure(ours).files["pixi.toml"]
    baseline = Tool("conda-lock", conda_lock, conda_lock_inputs(manifest), "conda-lock.yml")
    tools = [
        ours,
        baseline,
        Tool("pixi lock", [pixi, "lock"], {"pixi.toml": manifest}, ours.lock),
    ]
    for tool in tools[1:]:
        measure(tool)
    samples: dict[str, list[Sample]] = {tool.name: [] for tool in tools}
    for run in range(runs):
        for turn in range(len(tools)):
            tool = tools[(run + turn) % len(tools)]
            samples[tool.name].append(measure(tool))

    median = {name: statistics.median(s.seconds for s in own) for name, own in samples.items()}
    peak = {name: max(s.peak_bytes for s in own) for name, own in samples.items()}
    rows = (
        (
            f"`{name}`",
            f"{median[name]:.1f} s",
            f"{min(s.seconds for s in own):.1f} to {max(s.seconds for s in own):.1f} s",
            f"{median[name] / median[baseline.name]:.2f}×",
            f"{statistics.median(sample.cpu_seconds for sample in own):.1f} s",
            f"{peak[name] / 1e6:.0f} MB",
        )
        for name, own in samples.items()
    )
    head = ("Command", "Wall", "Range", "Against conda-lock", "CPU time", "Peak memory")
    print(table(head, *rows))
    return median[ours.name] <= median[baseline.name] and peak[ours.name] < MOST_BYTES
