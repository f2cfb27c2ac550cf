"""An error whose hint offers `toolpin init` commands."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from toolpin.errors import ToolpinError
from toolpin.toolchain.request import Request


@dataclass(frozen=True)
class Offer:
    """A request that works. `{}` in `text` stands for the command that makes it."""

    request: Request
    text: str = "{}"


class Refusal(ToolpinError):
    """`advice` is the hint in pieces. `arguments` go into each command, and `then` after it."""

    def __init__(
        self, message: str, *advice: str | Offer, arguments: Sequence[str] = (), then: str = ""
    ) -> None:
        def shown(offer: Offer) -> str:
            words = ["toolpin init", shlex.join(arguments), offer.request.flags(), then]
            return offer.text.replace("{}", f"`{' '.join(filter(None, words))}`", 1)

        pieces = (one if isinstance(one, str) else shown(one) for one in advice)
        super().__init__(message, hint="\n".join(pieces))
        self.advice, self.arguments = advice, arguments
