"""Putting the content of options files in their place, for the launcher and ccache to see."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from toolpin.build.launcher import flags

_NVCC_WORD = re.compile(r'(?:\\.|"(?:\\.|[^"\\])*"|[^\s"\\])+')


class OptionFiles:
    """nvcc's `--options-file A,B`, or g++'s `@A`."""

    def __init__(self, *, is_nvcc: bool) -> None:
        self._is_nvcc = is_nvcc
        self.read: list[str] = []

    def expand(self, arguments: Sequence[str], inside: tuple[str, ...] = ()) -> Iterator[str]:
        words = iter(arguments)
        for word in words:
            option, has_value, value = word.partition("=")
            if word in flags.FOR_HOST:
                yield from (word, next(words, ""))
            elif self._is_nvcc and option in ("--options-file", "-optf"):
                for name in (value if has_value else next(words, "")).split(","):
                    yield from self._content(name, inside, f"--options-file={name}")
            elif not self._is_nvcc and word.startswith("@"):
                yield from self._content(word[1:], inside, word)
            else:
                yield word

    def _content(self, name: str, inside: tuple[str, ...], as_given: str) -> Iterator[str]:
        """A file that cannot be read, or that names itself, is left for the compiler to report."""
        try:
            with open(name, "rb") as file:
                text = os.fsdecode(file.read())
            words = _nvcc_words(text) if self._is_nvcc else shlex.split(text)
        except (OSError, ValueError):
            return iter([as_given])
        self.read.append(name)
        return iter([as_given]) if name in inside else self.expand(words, (*inside, name))


def _nvcc_words(text: str) -> list[str]:
    """nvcc removes one level of backslashes, and then the double quotes that have none left."""
    unescaped = (re.sub(r"\\(.)", r"\1", word) for word in _NVCC_WORD.findall(text))
    return [re.sub(r'(?<!\\)"', "", word) for word in unescaped]
