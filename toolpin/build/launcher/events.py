"""The log in which the launcher and a build's Python tell what they do, in order.

An event is its kind, its time and its items. A NUL ends each of these, and one more the event.
"""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

VARIABLE = "TOOLPIN_BUILD_READS"


class Event(NamedTuple):
    kind: str
    time: int
    items: list[str]


def tell(log: str, kind: str, time: int, items: Iterable[str] = ()) -> None:
    with open(log, "ab", buffering=0) as file:
        file.write(os.fsencode("\0".join((kind, str(time), *filter(None, items), "", ""))))


def read(log: str) -> Iterator[Event]:
    with open(log, "ab+") as file:
        file.seek(0)
        *texts, _ = os.fsdecode(file.read()).split("\0\0")
    for kind, time, *items in (text.split("\0") for text in texts):
        yield Event(kind, int(time), items)
