"""An error whose hint offers `toolpin init` commands."""

import shlex
from collections.abc import Sequence

from toolpin.errors import ToolpinError
from toolpin.toolchain.request import Request


class Refusal(ToolpinError):
    """`advice` is the hint in pieces. Each request in it is shown as the command that makes it."""

    def __init__(self, message: str, *advice: str | Request, arguments: Sequence[str] = ()) -> None:
        super().__init__(message, hint="".join(_shown(piece, arguments) for piece in advice))
        self.advice = advice

    def with_arguments(self, arguments: Sequence[str]) -> "Refusal":
        """The same refusal, with `arguments` in each command that it offers."""
        return Refusal(self.message, *self.advice, arguments=arguments)


def _shown(piece: str | Request, arguments: Sequence[str]) -> str:
    if isinstance(piece, str):
        return piece
    return f"`{' '.join(filter(None, ['toolpin init', shlex.join(arguments), piece.flags()]))}`"
