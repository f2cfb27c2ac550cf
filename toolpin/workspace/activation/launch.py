"""Becoming a command inside an environment, so that signals and the exit code are its own."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from toolpin import run_cache
from toolpin.errors import ToolpinError, did_you_mean
from toolpin.system import process
from toolpin.workspace.activation import tasks
from toolpin.workspace.environment import Environment


class CannotRun(ToolpinError):
    def __init__(self, message: str, hint: str, exit_code: int) -> None:
        super().__init__(message, hint=hint)
        self.exit_code = exit_code


def run(environment: Environment, command: Sequence[str], verb: str = "run") -> NoReturn:
    """Run a pixi task of that name if there is one, else the program."""
    if command[0] in (names := environment.installation.tasks):
        become(*tasks.command(environment, command))
    try:
        become(command, environment.for_users)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        if script := shutil.which(command[0], path=environment.variables["PATH"]):
            message = f"cannot run `{script}`: the interpreter in its first line does not exist"
            raise CannotRun(message, "check that line, and its line ending", 126) from None
        # Among hundreds of programs something is always close, so those must begin alike.
        programs = [one.name for one in environment.paths.python.parent.glob("*")]
        alike = [name for name in programs if name[:2] == command[0][:2] and name != command[0]]
        hint = did_you_mean(command[0], names) or did_you_mean(command[0], alike)
        if "=" in command[0] and " " not in command[0]:
            hint = f"set a variable before `toolpin`, or write `toolpin {verb} env NAME=VALUE ...`"
        elif " " in command[0]:
            hint = f"give the command as separate words, or as `toolpin {verb} bash -c '...'`"
        inside = f"neither a task nor a program in `{environment.name}`"
        raise CannotRun(
            f"`{command[0]}` is {inside if verb == 'run' else 'not a program'}",
            hint or "check the name, or add the package that provides it",
            127,
        ) from None
    except OSError as error:
        message = f"cannot run `{command[0]}`: {error.strerror}"
        raise CannotRun(message, "check that it is an executable file", 126) from error


def become(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    process.announce(command)
    sys.stdout.flush()
    sys.stderr.flush()
    run_cache.become(list(command), dict(variables))
