"""How tensors are divided among launches. It needs the recipe built, but no GPU."""

import random
from itertools import accumulate
from types import SimpleNamespace

import pytest

batches = pytest.importorskip("toolpin_kernels.fused_adam.batches", reason="needs a CUDA build")

WORDS, WORDS_PER_GROUP = 40, 6


@pytest.mark.parametrize("seed", range(20))
def test_batches_are_full_fit_and_cover_every_chunk_once(seed):
    rng = random.Random(seed)
    count = rng.randint(1, 200)
    # Gaps are parameters on another device, and groups with none on this one.
    positions = accumulate(rng.choices([1, 2, 60], [30, 3, 1], k=count))
    groups = accumulate(rng.choices([0, 1, 9], [30, 3, 1], k=count))
    slots = [SimpleNamespace(position=p, group=g) for p, g in zip(positions, groups)]
    ends = list(accumulate(rng.choices([1, 5], k=count), initial=0))
    chunks = [range(start, stop) for start, stop in zip(ends, ends[1:])]

    def words(first, last):
        return last.position - first.position + 1 + WORDS_PER_GROUP * (last.group - first.group + 1)

    start = 0
    for batch in batches.divide(slots, chunks, WORDS, WORDS_PER_GROUP):
        stop = ends.index(batch.first_chunk + batch.chunk_count)
        first, last = slots[start], slots[stop - 1]
        assert batch.first_chunk == ends[start]
        assert (batch.first_slot, batch.first_group) == (first.position, first.group)
        assert batch.first_slot + batch.slot_count == last.position + 1
        assert batch.first_group + batch.group_count == last.group + 1
        assert words(first, last) <= WORDS
        assert stop == count or words(first, slots[stop]) > WORDS
        start = stop
    assert start == count
