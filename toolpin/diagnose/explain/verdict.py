"""Turn the signatures that matched a log into findings."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

from toolpin.diagnose import causes
from toolpin.diagnose.explain.catalog import Signature, signatures
from toolpin.diagnose.explain.revealed import Revealed
from toolpin.diagnose.explain.scan import Hit, Tone
from toolpin.diagnose.report import Quoted, Report, root_first
from toolpin.toolchain.model import Target
from toolpin.toolchain.rules import Finding
from toolpin.toolchain.versions import minor

_SYMPTOM = "extension-not-built"


def verdict(hits: Mapping[Signature, Hit]) -> tuple[Report, Target]:
    """Return the report, and the machine that the log describes."""
    marks = {one.mark: hit for one, hit in hits.items() if one.mark}
    revealed = Revealed.of(hits)
    signs = [(one, hits[one]) for one in signatures() if one.cause and one in hits]
    survived = _survived_up_to(marks, signs)
    if (need := marks.get("unusable")) and _was_harmless(need, survived):
        del marks["unusable"]
    elif need:
        survived = 0  # A kernel was missing in the end, so earlier problems did matter.
    strong = list(_findings([pair for pair in signs if not pair[0].weak], marks.keys(), survived))
    weak = list(_findings([pair for pair in signs if pair[0].weak], marks.keys(), survived))
    judged = list(_by_rules(revealed, marks.keys()))
    deeper = [one for one in weak if one.cause != _SYMPTOM]

    # Only the most direct kind of evidence gives errors; what else looks wrong may be harmless.
    tiers = (strong, deeper, judged, weak)
    errors = next(filter(None, ([f for f in tier if f.severity == "error"] for tier in tiers)), [])
    others = [
        replace(one, severity="warning") if one.severity == "error" else one
        for one in (*strong, *judged, *(one for one in weak if not errors))
    ]
    python = minor(revealed.versions["python"]) if "python" in revealed.versions else "3.X"
    by_cause: dict[str, Finding] = {}
    for finding in (*errors, *others):
        by_cause.setdefault(finding.cause, replace(finding, fix=finding.fix.replace("3.X", python)))
    return Report(root_first(by_cause.values()), revealed.versions), revealed.target


def _survived_up_to(marks: Mapping[str, Hit], signs: list[tuple[Signature, Hit]]) -> int:
    """Return the last offset at which the log shows that earlier problems stopped nothing."""
    proofs = []
    # Other ranks, and a job's other steps, go on for a while after such a failure.
    if "crashed" not in marks and not marks.keys() >= {"building", "build-failed"}:
        proofs.append("progress")
    if marks.keys().isdisjoint(("report", "building", "build-failed")):
        proofs.append("own-failure")
    if any(hit.tone is Tone.STATED and not one.weak for one, hit in signs):
        proofs.append("compiling")
    return max((marks[name].place for name in proofs if name in marks), default=0)


def _was_harmless(hit: Hit, survived: int) -> bool:
    return hit.tone in (Tone.PLAIN, Tone.WARNED) and hit.place < survived


def _findings(
    signs: list[tuple[Signature, Hit]], marks: Set[str], survived: int
) -> Iterator[Quoted]:
    for signature, hit in sorted(signs, key=lambda pair: pair[1].tone):
        if signature.cause and (severity := _severity(signature, hit, marks)):
            if severity == "error" and _was_harmless(hit, survived):
                severity = "warning"
            fix = signature.fix or causes.known()[signature.cause].fix
            yield Quoted(signature.cause, severity, hit.quote, fix, hit.line)


def _severity(signature: Signature, hit: Hit, marks: Set[str]) -> str | None:
    if not marks.isdisjoint(signature.without):
        return None
    ends_the_log = hit.closing and "success" not in marks
    if signature.needs:
        met = not marks.isdisjoint(signature.needs) or (signature.loud and ends_the_log)
        return signature.severity if met else signature.otherwise
    if hit.tone is Tone.WARNED and signature.severity == "error":
        is_only_problem = signature.loud and marks.isdisjoint(("exception", "success"))
        return "error" if ends_the_log or is_only_problem or "unusable" in marks else "warning"
    return signature.severity


def _by_rules(revealed: Revealed, marks: Set[str]) -> Iterator[Quoted]:
    """Yield version conflicts: errors in a pasted report or with header errors, else warnings."""
    failed_otherwise = "exception" in marks and marks.isdisjoint(("unusable", "build-failed"))
    decisive = "header-error" in marks or ("report" in marks and not failed_otherwise)
    for finding, hit in revealed.judged():
        if finding.severity == "error" or "report" in marks:
            severity = finding.severity if decisive else "warning"
            evidence = f"{hit.quote}\n{finding.evidence}"
            yield Quoted(finding.cause, severity, evidence, finding.fix, hit.line)
