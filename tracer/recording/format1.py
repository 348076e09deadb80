"""Reads format 1 as format 2. It has the same frames and columns, but no keyframes, index or removals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tracer.arrays import tables
from tracer.model.records import Removals
from tracer.model.trace import Chunk


def migrated(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """A limited cgroup's cpu.stat was read for every chunk, so one whose readings stop had been removed by then."""
    read_before: set[int] = set()
    for chunk in chunks:
        gone, read_before = read_before - chunk.throttled_times.keys(), set(chunk.throttled_times)
        removals = tables.from_rows(Removals, [(chunk.clock[0], group) for group in sorted(gone)])
        yield replace(chunk, records=replace(chunk.records, removal=removals)) if gone else chunk
