"""Having pixi run a task with the activation that a program gets."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from toolpin import files, folders
from toolpin.documents.manifest import local_gpus
from toolpin.tools.pixi import config
from toolpin.workspace.activation import launcher
from toolpin.workspace.activation.variables import host_variables
from toolpin.workspace.environment import Environment
from toolpin.workspace.install_record import Installation

SCRIPT = "etc/conda/activate.d/~~toolpin.sh"
"""In the prefix, after the packages' own. It adds what pixi cannot know from the manifest."""
SCRIPT_TEXT = 'eval "${TOOLPIN_TASK_ACTIVATION-}"\n'


def prepare(installed: Installation) -> None:
    files.write(installed.prefix / SCRIPT, SCRIPT_TEXT)


def command(environment: Environment, words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command that runs a task, and its variables."""
    from toolpin.tools.pixi.run import driver_override

    installed = environment.installation
    pixi = replace(environment.workspace.pixi(), manifest=Path(installed.pixi_manifest))
    pixi.require_safe_path(installed.name)
    variables = pixi.variables(host_variables(installed, os.environ))
    variables |= driver_override(environment.toolchain)
    if installed.pixi_settings or config.replacement() is not None:
        home = folders.cache() / "pixi-homes" / installed.fingerprint[:16]
        variables |= config.written_home(home, installed.pixi_settings)
    if lines := _additions(environment):
        variables["TOOLPIN_TASK_ACTIVATION"] = "\n".join(lines)
    return pixi.task_command(environment.name, words), variables


def _additions(environment: Environment) -> list[str]:
    lines, inside = [], environment.variables
    if environment.installation.attached:
        unset = 'case $_name in PIXI_*) ;; *) unset "$_name";; esac'
        lines.append(f"for _name in $(compgen -e); do {unset}; done")
        lines += (f"export {k}={shlex.quote(v)}" for k, v in inside.items() if k.isidentifier())
    fixed = launcher.changes(inside, environment.installation)
    if fixed.pop("PATH", None):
        first = launcher.programs(environment.installation)
        lines.append(f'export PATH={shlex.quote(os.pathsep.join(first))}:"$PATH"')
    if environment.toolchain.nvcc and local_gpus.named(environment.workspace.root):
        fixed["TORCH_CUDA_ARCH_LIST"] = inside["TORCH_CUDA_ARCH_LIST"]
    # Read-only, since pixi exports the manifest's values afterwards.
    return [*lines, *(f"declare -grx {name}={shlex.quote(text)}" for name, text in fixed.items())]
