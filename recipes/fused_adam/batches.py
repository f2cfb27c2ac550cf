"""Divides a device's slots among launches, whose arguments have limited room."""

from __future__ import annotations

import ctypes
from typing import Sequence

from .._adam.abi import Slot


class Batch(ctypes.Structure):
    """Mirrors Batch in csrc/arguments.cuh."""

    _fields_ = tuple(
        (name, ctypes.c_int32)
        for kind in ("slot", "group", "chunk")
        for name in (f"first_{kind}", f"{kind}_count")
    )


def divide(
    slots: Sequence[Slot], chunks: Sequence[range], words: int, words_per_group: int
) -> list[Batch]:
    """Return the fewest batches of at most `words`: one for each position, and more for a group."""
    batches: list[Batch] = []
    first, start = slots[0], chunks[0].start
    for slot, own in zip(slots, chunks):
        positions, groups = slot.position - first.position + 1, slot.group - first.group + 1
        if positions + groups * words_per_group > words:
            first, start, positions, groups = slot, own.start, 1, 1
        elif batches:
            batches.pop()
        batches.append(
            Batch(first.position, positions, first.group, groups, start, own.stop - start)
        )
    return batches
