"""The outcome of a run, as data. Each way of showing it starts from `Report.to_json`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 1
KERNEL = "toolpin"
"""The name under which the recipe's own implementation is listed."""


class UsageError(Exception):
    """A name on the command line that matches nothing, or a file that is not a report."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


@dataclass(frozen=True)
class Result:
    recipe: str
    case: str
    dtype: str
    variant: str
    device: str
    implementation: str
    median_ms: float
    p20_ms: float
    p80_ms: float
    samples: int
    bandwidth_gb_s: float
    limit_ms: float
    share_of_limit: float
    speedup: float | None
    """On the kernel's row: the fastest baseline's median divided by the kernel's."""


@dataclass(frozen=True)
class Remark:
    """Why a recipe, one of its cases or one of its baselines has no result."""

    recipe: str
    case: str | None
    reason: str


@dataclass
class Report:
    machine: dict[str, Any]
    """What ran the kernels, including that torch."""
    toolchain: dict[str, Any]
    """What built them."""
    results: list[Result] = field(default_factory=list)
    skipped: list[Remark] = field(default_factory=list)
    failures: list[Remark] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}
