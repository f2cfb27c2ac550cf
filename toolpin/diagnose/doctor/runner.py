"""Run the examined environment's programs with its variables and a timeout, leaving no files."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from toolpin.system import probe, process
from toolpin.system.process import Outcome
from toolpin.toolchain.rules import Finding

TOOL_SECONDS = 20
_NO_TRACE = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "CUDA_CACHE_DISABLE": "1",
    "CCACHE_DISABLE": "1",
    "TORCH_NO_COMPILER_WRAPPER": "1",
}
_COMPLAINT = re.compile(r"(?i)error\b|fatal|cannot|not found|no such|undefined")


@dataclass(frozen=True)
class Runner:
    variables: Mapping[str, str]
    scratch: Path
    seconds: float
    """The timeout for a Python that imports torch."""

    def tool(self, *command: str | Path) -> Outcome:
        """Run a compiler or a similar tool, with its messages in English."""
        variables = {**self._variables(), "LC_ALL": "C"}
        return process.run(command, min(self.seconds, TOOL_SECONDS), variables)

    def python(self, command: Sequence[str | Path]) -> Outcome:
        return process.run(command, self.seconds, self._for_python())

    def ask(
        self, python: str, *questions: str, arguments: Sequence[Path] = (), time_factor: int = 1
    ) -> probe.Answer:
        seconds = self.seconds * time_factor
        return probe.ask([python], questions, self._for_python(), seconds, arguments)

    def _for_python(self) -> dict[str, str]:
        variables = self._variables()
        # `PYTHONPATH=$PYTHONPATH:x` can add the current folder, which could hide torch.
        entries = variables.pop("PYTHONPATH", "").split(os.pathsep)
        if kept := [entry for entry in entries if os.path.normpath(entry) != "."]:
            variables["PYTHONPATH"] = os.pathsep.join(kept)
        return variables

    def which(self, name: str) -> str | None:
        return shutil.which(name, path=self.variables.get("PATH", os.defpath))

    def source(self, name: str, text: str) -> Path:
        (path := self.scratch / name).write_text(text)
        return path

    def _variables(self) -> dict[str, str]:
        return {**self.variables, **_NO_TRACE, "TMPDIR": str(self.scratch)}


def split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return [command]


def error_lines(output: str, count: int = 3) -> str:
    """Return the last `count` error lines of a tool's output, indented."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    # A traceback's frames and ninja's command lines contain error words by chance.
    said = [line for line in lines if not re.match(r'File "|raise |#\$ |\[\d+/\d+\] ', line)]
    telling = [line for line in said if _COMPLAINT.search(line)] or said
    return "".join(f"\n  {line[:400]}" for line in list(dict.fromkeys(telling))[-count:])


def probe_failed(what: str, outcome: Outcome, severity: str = "error") -> Finding:
    fix = f"run {what} by hand to see where it stops"
    return Finding(
        "probe-failed", severity, f"{what} {outcome.ending}{error_lines(outcome.output)}", fix
    )
