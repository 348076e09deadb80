"""One kind of interval for every thread, over the recent past and in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.model.table import Column, Spans
from tracer.units import MS, SECOND

# Past this many intervals, about 15 MB, the oldest lose detail: first below a quarter of a millisecond, and so on.
FINE_INTERVALS = 600_000
GRAINS = (MS // 4, 4 * MS, 64 * MS, SECOND)
ALWAYS_FINE = 2  # the newest blocks, which most requests are measured against


@dataclass(frozen=True)
class Found(Spans):
    span: Column  # the row of the span that was asked about


class _Block:
    """What one call added. Most blocks of a trace with few requests are never searched, so that waits."""

    def __init__(self, spans: Spans, tids: Column, amounts: Column | None = None) -> None:
        self.spans, self.tids, self.amounts = Spans(spans.start, spans.end), tids, amounts
        self.first, self.last = int(spans.start.min()), int(spans.end.max())
        self.grain = 0

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(self.spans, self.tids, self.amounts)

    def thinned(self, grain: int) -> _Block:
        """Short neighbours become one interval that is partly covered. Totals stay exact.

        With a grain of 10, [0, 2), [5, 6) and [12, 13) give [0, 6) of which 3, and [12, 13) of which 1.
        """
        spans, length = self.spans, self.spans.length
        begins = runs.firsts(spans.start // grain) | runs.firsts(self.tids) | (length >= grain)
        first = np.flatnonzero(begins)
        last = np.append(first[1:], len(spans)) - 1
        amounts = np.add.reduceat(length if self.amounts is None else self.amounts, first)
        block = _Block(Spans(spans.start[first], spans.end[last]), self.tids[first], amounts)
        block.grain = grain
        return block


class Track:
    def __init__(self) -> None:
        self._blocks: list[_Block] = []

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def add(self, spans: Spans, tids: Column) -> None:
        """The spans must be in order of thread and time."""
        if len(spans):
            self._blocks.append(_Block(spans, tids))

    def forget(self, before: int) -> None:
        """Drops what ended before a time, and thins the oldest if there is still too much."""
        while self._blocks and self._blocks[0].last < before:
            del self._blocks[0]
        excess = sum(len(block.tids) for block in self._blocks) - FINE_INTERVALS
        for grain in GRAINS:
            for index, block in enumerate(self._blocks[:-ALWAYS_FINE]):
                if excess <= 0:
                    return
                if block.grain < grain:
                    self._blocks[index] = block.thinned(grain)
                    excess -= len(block.tids) - len(self._blocks[index].tids)

    def _reached(self, spans: Spans) -> Iterator[tuple[_Block, Column, Spans]]:
        """Each block that some of the spans reach into, with their rows and the spans themselves."""
        if len(spans):
            first, last = spans.start.min(), spans.end.max()
            for block in self._blocks:
                if block.last >= first and block.first <= last:
                    rows = np.flatnonzero((spans.end >= block.first) & (spans.start <= block.last))
                    if len(rows):
                        yield block, rows, Spans(spans.start[rows], spans.end[rows])

    def covered(self, spans: Spans, tids: Column) -> Column:
        """How much of each span its thread's intervals cover."""
        total = np.zeros(len(spans), np.int64)
        for block, rows, reaching in self._reached(spans):
            total[rows] += block.intervals.covered(reaching, tids[rows])
        return total

    def last_start(self, spans: Spans, tids: Column) -> Column:
        """The start of the last interval that begins in each span, or else the span's own."""
        found = spans.start.copy()
        for block, rows, reaching in self._reached(spans):
            found[rows] = np.maximum(found[rows], block.intervals.last_start(reaching.end, tids[rows]))
        return found

    def first_start(self, spans: Spans, tids: Column) -> Column:
        """The start of the first interval that begins in each span, or else the span's end."""
        found = spans.end.copy()
        for block, rows, reaching in self._reached(spans):
            found[rows] = np.minimum(found[rows], block.intervals.first_start(reaching.start, tids[rows]))
        return found

    def parts(self, spans: Spans, tids: Column) -> Found:
        """The parts of each span that its thread's intervals cover."""
        parts = []
        for block, rows, reaching in self._reached(spans):
            found = block.intervals.overlaps(reaching, tids[rows])
            parts.append(Found(found.start, found.end, rows[found.span]))
        return tables.concat(Found, parts)
