"""`--locked`, `--frozen` and `--offline`: what a command may do to get its environment."""

from typing import NamedTuple

from toolpin import variables
from toolpin.errors import UsageError


class LockMode(NamedTuple):
    locked: bool = False
    frozen: bool = False
    offline: bool = False

    def with_variables(self) -> "LockMode":
        """`--locked` or `--frozen` on the command line wins over both their variables."""
        locked, frozen = self.locked, self.frozen
        if not locked and not frozen:
            locked, frozen = (bool(variables.turning_on(name)) for name in ("locked", "frozen"))
        if locked and frozen:
            raise UsageError(
                f"`{variables.flag_name('locked')}` and `{variables.flag_name('frozen')}` cannot "
                "be combined",
                hint="choose one",
            )
        offline = self.offline or bool(variables.turning_on("offline"))
        return LockMode(locked, frozen, offline)
