"""Find the root cause in a log, offline."""

import io
from dataclasses import replace
from typing import BinaryIO

from toolpin.diagnose import causes, remedy
from toolpin.diagnose.explain.scan import scan
from toolpin.diagnose.explain.verdict import verdict
from toolpin.diagnose.report import Report
from toolpin.toolchain.rules import Finding

__all__ = ["errors_in", "explain", "explain_own"]


def explain(log: BinaryIO) -> Report:
    """Find the causes in `log`, in linear time and constant memory."""
    report, target = verdict(scan(log))
    root, others = report.findings[:1], report.findings[1:]
    offered = remedy.offering(root, remedy.init_line(target) if report.failed else None)
    return replace(report, findings=[*offered, *others])


def errors_in(output: str) -> list[Finding]:
    """Return the errors in a program's output. Their fixes have no `toolpin init` line."""
    report, _ = verdict(scan(io.BytesIO(output.encode(errors="replace"))))
    return [
        Finding(one.cause, one.severity, one.evidence, one.fix)
        for one in report.findings
        if one.severity == "error"
    ]


def explain_own(output: str) -> Report | None:
    """Find the causes in the output of a build in a locked environment, if there are any.

    It uses `fix_when_locked`, because fixes for a system toolchain would damage a locked one.
    """
    findings = [
        replace(one, fix=causes.known()[one.cause].fix_when_locked or one.fix)
        for one in errors_in(output)
    ]
    return Report(findings, {}) if findings else None
