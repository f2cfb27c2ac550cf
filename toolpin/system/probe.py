"""Asking another Python about itself and its torch. `interpreter_probe.py` has the questions."""

import contextlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from toolpin.system import process
from toolpin.system.process import Outcome

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_SCRIPT = Path(__file__).with_name("interpreter_probe.py")
_Record = TypeVar("_Record", bound="DataclassInstance")


@dataclass(frozen=True)
class Answer:
    facts: dict[str, dict[str, Any]]
    """For each question, what was known when the Python ended."""
    stopped_at: str | None
    """The step that did not finish."""
    outcome: Outcome

    def read(self, kind: type[_Record], *questions: str, **more: Any) -> _Record:
        """A dataclass with those facts of these questions for which it has a field."""
        known = {k: v for one in questions for k, v in self.facts[one].items()} | more
        return kind(**{one.name: known[one.name] for one in fields(kind) if one.name in known})

    @property
    def last_words(self) -> str:
        return (self.outcome.output.strip().splitlines() or [f"it {self.outcome.ending}"])[-1][:300]


def ask(
    python: Sequence[str | Path],
    questions: Sequence[str],
    variables: Mapping[str, str],
    seconds: float = 600,
    arguments: Sequence[str | Path] = (),
) -> Answer:
    """`python` is the program and its flags. One process answers, in order, until one fails."""
    facts: dict[str, dict[str, Any]] = {one: {} for one in questions}
    step: str | None = "pass"
    with tempfile.TemporaryDirectory(prefix="toolpin-", ignore_cleanup_errors=True) as folder:
        answers = Path(folder, "answers")
        command = [*python, _SCRIPT, answers, ",".join(questions), *arguments]
        outcome = process.run(command, seconds, variables)
        with contextlib.suppress(OSError, ValueError):
            for question, told in map(json.loads, answers.read_text("ascii").splitlines()):
                step = told.pop("step", step)
                facts[question] |= told
    return Answer(facts, step, outcome)
