"""What an ordinary torch extension is compiled with, as the environment's torch reports it."""

import json
from dataclasses import dataclass

from toolpin import files
from toolpin.errors import ToolpinError
from toolpin.system import probe
from toolpin.workspace.environment import Environment


@dataclass(frozen=True)
class TorchFlags:
    includes: list[str]
    libraries: list[str]
    defines: list[str]
    nvcc_flags: list[str]
    standard: str
    cxx11_abi: bool


def torch_flags(environment: Environment) -> TorchFlags:
    """Importing torch takes seconds, so the answer is kept for as long as the toolchain is."""
    kept = environment.state / "torch-flags" / f"{environment.key}.json"
    if not kept.exists():
        # An attached Python may have its torch on `PYTHONPATH`, or in the user's own folder.
        flag = "-B" if environment.installation.attached else "-I"
        answer = probe.ask([environment.paths.python, flag], ["flags"], environment.variables)
        if answer.stopped_at:
            raise ToolpinError(
                f"the torch of `{environment.name}` cannot be imported: {answer.last_words}",
                hint="`toolpin doctor` looks for the cause",
            )
        files.write(kept, json.dumps(answer.facts["flags"]))
    return TorchFlags(**json.loads(kept.read_bytes()))
