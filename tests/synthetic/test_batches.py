"""Copies of a batch that a probe is writing. On arm64 any of its stores can be missing from one."""

import random
from itertools import product

from tracer.capture.batches import BATCH_SIZE, HEADER, Batch


def written(first, records, leftovers):
    """The batch after `records` were added, over what the last round left."""
    words = [word for record in records for word in record]
    header = HEADER.pack(first, 0, len(records), 0, (first + sum(words)) % 2**64)
    body = b"".join(word.to_bytes(8, "little") for word in words)
    return (header + body + leftovers[len(header + body) :])[:BATCH_SIZE]


def test_a_copy_is_taken_only_if_it_is_a_state_that_the_probe_passed_through():
    chance = random.Random(1)
    records = [[chance.getrandbits(64) for _ in range(4)] for _ in range(6)]
    full = written(0, records[:3], bytes(BATCH_SIZE))
    one, two = written(255, records[3:4], full), written(255, records[3:5], full)
    for before, after in ((full, one), (one, two)):
        changed = [at for at in range(0, BATCH_SIZE, 8) if before[at : at + 8] != after[at : at + 8]]
        real = {(each.first, bytes(each.records)) for each in map(Batch.of, map(memoryview, (before, after)))}
        taken = set()
        for seen in product((False, True), repeat=len(changed)):
            copy = bytearray(before)
            for at in (at for at, is_seen in zip(changed, seen, strict=True) if is_seen):
                copy[at : at + 8] = after[at : at + 8]
            if (batch := Batch.of(memoryview(copy))).is_whole():
                taken.add((batch.first, bytes(batch.records)))
        assert taken == real
