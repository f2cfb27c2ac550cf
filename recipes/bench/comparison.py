"""Read a saved report, and compare it with a new report."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any, Mapping

from .report import FORMAT, UsageError

Row = Mapping[str, Any]

_IDENTITY = ("recipe", "case", "dtype", "variant", "device", "implementation")
_NUMBERS = ("median_ms", "p20_ms", "p80_ms", "share_of_limit", "bandwidth_gb_s", "limit_ms")
_PARTS = {"toolchain": ("nvcc", "gcc", "archs"), "machine": ("torch", "cpu", "threads", "gpu")}
_NOISE = 0.02
"""Two runs of the same code differ by about this much, however narrow each one's spread."""


def read(path: Path) -> dict[str, Any]:
    """Read a report that `--json` wrote, in UTF-8, UTF-16 or UTF-32."""
    hint = "save one with `toolpin bench --json > report.json`"
    try:
        report = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read `{path}`: {error.strerror}", hint) from error
    except ValueError as error:
        raise UsageError(f"`{path}` is not JSON: {error}", hint) from error
    if isinstance(report, dict) and isinstance(report.get("format"), int):
        if report["format"] > FORMAT:
            newer = f"`{path}` has format {report['format']}, and this one reads up to {FORMAT}"
            raise UsageError(newer, "upgrade toolpin, and build the kernels again")
        if _is_whole(report):
            # JSON can contain a lone surrogate, which cannot be printed.
            return dict(json.loads(json.dumps(report, ensure_ascii=False).encode(errors="replace")))
    raise UsageError(f"`{path}` is not a benchmark report", hint)


def _is_whole(report: Row) -> bool:
    """Whether everything that is shown or compared is there, and of its type."""
    try:
        toolchain, results = report["toolchain"], report["results"]
        archs = toolchain["archs"] if toolchain["nvcc"] else []
        remarks = [*report["skipped"], *report["failures"]]
        texts = [
            *archs,
            *(row[key] for row in results for key in _IDENTITY),
            *(row[key] for row in remarks for key in ("recipe", "reason")),
            *("" if row["case"] is None else row["case"] for row in remarks),
        ]
        numbers = [row[key] for row in results for key in _NUMBERS]
        numbers += [row["speedup"] for row in results if row.get("speedup") is not None]
        return (
            all(isinstance(report[part], dict) for part in _PARTS)
            and all(key in report[part] for part, keys in _PARTS.items() for key in keys)
            and all(isinstance(report[part], list) for part in ("results", "skipped", "failures"))
            and all(isinstance(text, str) for text in texts)
            and all(0 < number <= sys.float_info.max for number in numbers)
        )
    except (KeyError, TypeError):
        return False


def compare(old: Row, new: Row) -> dict[str, Any]:
    """Compare the toolchains, the machines, and each result that is in both reports."""
    earlier = {_identity(row): row for row in old["results"]}
    shared = [row for row in new["results"] if _identity(row) in earlier]
    return {
        "changed": [
            {"part": key, "old": old[part][key], "new": new[part][key]}
            for part, keys in _PARTS.items()
            for key in keys
            if old[part][key] != new[part][key]
        ],
        "results": [_change(earlier[_identity(row)], row) for row in shared],
        "only_old": len(earlier) - len(shared),
        "only_new": len(new["results"]) - len(shared),
    }


def _identity(row: Row) -> tuple[str, ...]:
    return tuple(row[key] for key in _IDENTITY)


def _change(old: Row, new: Row) -> dict[str, Any]:
    ratio = new["median_ms"] / old["median_ms"]
    overlap = new["p20_ms"] <= old["p80_ms"] and old["p20_ms"] <= new["p80_ms"]
    verdict = "same" if overlap or abs(ratio - 1) < _NOISE else "slower" if ratio > 1 else "faster"
    times = {"old_ms": old["median_ms"], "new_ms": new["median_ms"]}
    return {**{key: new[key] for key in _IDENTITY}, **times, "verdict": verdict}
