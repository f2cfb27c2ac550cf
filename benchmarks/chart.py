"""Draw the README's chart from the FusedAdam table in docs/benchmarks.md.

python benchmarks/chart.py > docs/chart.svg
"""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
CASES = {
    "`gpt2-1.5b` fp32": "GPT-2 1.5B, fp32",
    "`gpt2-1.5b` bf16": "GPT-2 1.5B, bf16",
    "`lora` fp32": "448 LoRA tensors, fp32",
    "`tiny` fp32": "2,000 small tensors, fp32",
}
SERIES = {"toolpin": "#1f6feb", "torch fused": "#8c959f", "DeepSpeed": "#d4a72c"}
LEFT, LONGEST, BAR, GROUP, TOP = 180, 400, 14, 62, 66


def milliseconds(case: str) -> list[float]:
    """Read the times of `case` with new gradients, in the order of `SERIES`."""
    table = PAGE.read_text().partition("### FusedAdam")[2]
    row = next(line for line in table.splitlines() if line.startswith(f"| {case} |"))
    return [float(new) for new in re.findall(r"/ ([\d.]+) \|", row)]


def chart() -> str:
    height = TOP + GROUP * len(CASES)
    slowest = max(max(milliseconds(case)) for case in CASES)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 {height}" width="660" '
        'font-family="sans-serif" font-size="12" fill="#1f2328" role="img">',
        f'<rect width="660" height="{height}" rx="6" fill="#fff"/>',
        '<text x="16" y="24" font-size="14" font-weight="bold">'
        "One AdamW step on an H100, in milliseconds (shorter is better)</text>",
    ]
    for index, (name, colour) in enumerate(SERIES.items()):
        x = LEFT + 110 * index
        parts.append(f'<rect x="{x}" y="38" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="48">{name}</text>')
    for group, (case, title) in enumerate(CASES.items()):
        top, times = TOP + GROUP * group, milliseconds(case)
        parts.append(f'<text x="{LEFT - 10}" y="{top + 27}" text-anchor="end">{title}</text>')
        for index, (time, colour) in enumerate(zip(times, SERIES.values(), strict=True)):
            y, width = top + index * (BAR + 2), round(time / slowest * LONGEST)
            parts.append(
                f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR}" fill="{colour}"/>'
            )
            parts.append(f'<text x="{LEFT + width + 6}" y="{y + 11}">{time:.2f}</text>')
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart())
