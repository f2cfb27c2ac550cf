"""What an ordinary torch extension is compiled with, as the environment's torch reports it."""

import json
from dataclasses import dataclass
from pathlib import Path

from toolpin import files
from toolpin.activation.environment import Environment
from toolpin.errors import ToolpinError
from toolpin.host import process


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
        probe = Path(__file__).with_name("torch_probe.py")
        done = process.capture([environment.paths.python, "-I", probe], env=environment.variables)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().splitlines() or ["it said nothing"]
            raise ToolpinError(
                f"the torch of `{environment.name}` cannot be imported: {said[-1]}",
                hint=f"delete `{environment.prefix}` and run `toolpin install`",
            )
        files.write(kept, done.stdout.splitlines()[-1])
    return TorchFlags(**json.loads(kept.read_bytes()))
