"""Environment variables that stand for flags."""

import os

from toolpin.errors import UsageError

_NAMES = {
    "locked": ("TOOLPIN_LOCKED", "PIXI_LOCKED"),
    "frozen": ("TOOLPIN_FROZEN", "PIXI_FROZEN"),
    "offline": ("TOOLPIN_OFFLINE", "PIXI_OFFLINE"),
    "debug": ("TOOLPIN_DEBUG",),
}
_YES, _NO = ("1", "true", "yes", "on", "y", "t"), ("0", "false", "no", "off", "n", "f")


def flag(name: str) -> tuple[str, bool] | None:
    """The variable that is set for the flag `--name`, and its value."""
    for variable in _NAMES[name]:
        if value := os.environ.get(variable, "").strip().lower():
            if value not in (*_YES, *_NO):
                raise UsageError(f"`{variable}` is `{value}`", hint="set it to `true` or `false`")
            return variable, value in _YES
    return None


def turning_on(name: str) -> str | None:
    variable, value = flag(name) or (None, False)
    return variable if value else None


def flag_name(name: str) -> str:
    """How the user turned `--name` on, for a message: by a variable, or by the flag."""
    return turning_on(name) or f"--{name}"


def wants_debug() -> bool:
    return bool(turning_on("debug"))


def refuse_debug(command: str) -> None:
    """For a command whose result goes to other machines."""
    if variable := turning_on("debug"):
        raise UsageError(
            f"`toolpin {command}` hands out no debug build, since that names this machine's paths",
            hint=f"run it with `{variable}=0`",
        )


def is_on(variable: str) -> bool:
    return is_yes(os.environ.get(variable, ""))


def is_yes(text: str) -> bool:
    return text.strip().lower() in _YES


def in_ci() -> bool:
    return is_on("CI")
