"""A report as text for a terminal of 80 columns."""

from __future__ import annotations

import itertools
import re
import textwrap
from typing import Any, Callable, Iterable, Mapping, Sequence

WIDTH = 80
FIGURES = ("median ms", "spread", "of limit", "speed-up")
CHANGE = ("old ms", "new ms", "time", "")
_TEXT_COLUMNS = 3

Row = Mapping[str, Any]


def render(report: Mapping[str, Any]) -> str:
    blocks = [_definitions(facts(report["machine"], report["toolchain"]).items())]
    blocks += (_table(title(rows), rows, FIGURES, figures) for rows in sections(report["results"]))
    if comparison := report.get("comparison"):
        blocks.append("Against the earlier report\n" + _definitions(differences(comparison)))
        for rows in sections(comparison["results"]):
            blocks.append(_table(place(rows[0]), rows, CHANGE, change))
    if report["skipped"]:
        blocks.append("\n".join(remark("skipped", row) for row in report["skipped"]))
    # A saved report can come from anywhere, and must not control the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "", "\n\n".join(blocks))


def sections(results: Sequence[Row]) -> list[list[Row]]:
    return [list(rows) for _, rows in itertools.groupby(results, place)]


def place(row: Row) -> str:
    return f"{row['recipe']} on {row['device']}"


def title(rows: Sequence[Row]) -> str:
    rates = sorted(row["bandwidth_gb_s"] for row in rows)
    return f"{place(rows[0])}, limit {rates[len(rates) // 2]:,.1f} GB/s"


def labels(row: Row) -> tuple[str, str]:
    return f"{row['case']}/{row['dtype']}", row["variant"]


def figures(row: Row) -> tuple[str, ...]:
    return (
        _figure(row["median_ms"]),
        f"±{(row['p80_ms'] - row['p20_ms']) / 2 / row['median_ms']:.0%}",
        f"{row['share_of_limit']:.1%}",
        f"{row['speedup']:.2f}x" if row.get("speedup") else "",
    )


def change(row: Row) -> tuple[str, ...]:
    old, new = row["old_ms"], row["new_ms"]
    return _figure(old), _figure(new), f"{new / old - 1:+.1%}", row["verdict"]


def differences(comparison: Row) -> list[tuple[str, str]]:
    def shown(value: object) -> str:
        return " ".join(map(str, value)) if isinstance(value, list) else str(value or "none")

    changed = comparison["changed"]
    pairs = [(one["part"], f"{shown(one['old'])} -> {shown(one['new'])}") for one in changed]
    if any(one["part"] in ("cpu", "threads", "gpu") for one in changed):
        pairs.append(("warning", "the machines differ, so the lock alone does not explain this"))
    if comparison["only_old"] or comparison["only_new"]:
        counts = f"{comparison['only_old']} old and {comparison['only_new']} new"
        pairs.append(("unpaired", f"{counts} results"))
    return pairs or [("changed", "nothing in the toolchain or the machine")]


def remark(label: str, row: Row) -> str:
    subject = " ".join(filter(None, (row["recipe"], row["case"])))
    return fold(f"{label}: {subject}: {row['reason']}")


def fold(text: str, indent: int = 2) -> str:
    return textwrap.fill(
        text, WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )


def facts(machine: Row, toolchain: Row) -> dict[str, str]:
    names = {"nvcc": "nvcc", "gcc": "g++"}
    built = ", ".join(f"{name} {toolchain[key]}" for key, name in names.items() if toolchain[key])
    if toolchain["nvcc"]:
        built += f", for {' '.join(toolchain['archs'])}"
    cuda = f" (CUDA {machine['torch_cuda']})" if machine.get("torch_cuda") else ""
    return {
        "Built by": built,
        "Run by": f"torch {machine['torch']}{cuda}, Python {machine.get('python')}",
        "CPU": f"{machine['cpu']}, {machine['threads']} threads",
        "GPU": str(machine["gpu"] or "none"),
    }


def _definitions(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(fold(f"{name:<10}{value}", indent=10) for name, value in pairs)


def _table(
    heading: str,
    results: Sequence[Row],
    columns: Sequence[str],
    cells: Callable[[Row], Sequence[str]],
) -> str:
    rows = [("case", "variant" if any(row["variant"] for row in results) else "", "", *columns)]
    previous = ("", "")
    for row in results:
        case, variant = labels(row)
        lead = (case if case != previous[0] else "", variant if labels(row) != previous else "")
        rows.append((*lead, row["implementation"], *cells(row)))
        previous = case, variant
    return "\n".join([heading, *_align(rows)])


def _figure(value: float) -> str:
    return f"{value:.1f}" if value >= 100 else f"{value:.2f}" if value >= 1 else f"{value:.4f}"


def _align(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    # When the columns are too wide together, each case's name gets a line of its own.
    crowded = sum(widths) + 2 * (len(widths) - 1) > WIDTH
    for row in rows:
        cells = [
            cell.ljust(width) if index < _TEXT_COLUMNS else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths))
        ]
        if crowded:
            lines += [row[0]] if row[0] else []
            cells[0] = ""
        lines.append("  ".join(cells).rstrip())
    return lines
