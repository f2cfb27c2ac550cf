"""Which environment and shell a command wants, and what it may do to get them."""

from typing import NamedTuple

from toolpin import variables
from toolpin.errors import ToolpinError, UsageError

SHELLS = ("bash", "zsh", "fish")


class Selection(NamedTuple):
    environment: str | None = None
    locked: bool = False
    frozen: bool = False
    offline: bool = False

    def with_variables(self) -> "Selection":
        """`--locked` or `--frozen` on the command line wins over both their variables."""
        locked, frozen = self.locked, self.frozen
        if not locked and not frozen:
            locked, frozen = (bool(variables.turning_on(name)) for name in ("locked", "frozen"))
        if locked and frozen:
            raise UsageError(
                f"`{spelling('locked')}` and `{spelling('frozen')}` cannot be combined",
                hint="choose one",
            )
        offline = self.offline or bool(variables.turning_on("offline"))
        return Selection(self.environment, locked, frozen, offline)


def spelling(flag: str) -> str:
    """How the user turned `flag` on, for a message."""
    return variables.turning_on(flag) or f"--{flag}"


def forbidden_offline(names: list[str]) -> ToolpinError:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ToolpinError(
        f"`{spelling('offline')}` forbids downloading {', '.join(names[:5])}{more}",
        hint=f"run the command once without `{spelling('offline')}`",
    )
