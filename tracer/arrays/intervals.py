"""Sets of time intervals, one set for each key, queried many at a time.

The sets are laid end to end on one line, so that a single binary search finds a time within its key. With times from
100 to 109, key 0 has the places 0 to 9, key 1 has 10 to 19, and time 103 of key 1 is place 13.
"""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs
from tracer.model.table import Column, Spans
from tracer.units import LONGEST_TIME

# With keys of 22 bits, as thread ids are, a place then fits 63 bits. Older intervals are cut off: that is 18 minutes.
LONGEST = 1 << 40


@dataclass(frozen=True)
class Overlaps(Spans):
    """What spans that were asked about have in common with intervals."""

    span: Column  # the row of the one asked about
    row: Column  # and of the interval


class Intervals:
    """They must be in order of key and time, and not overlap within a key.

    With `amounts`, each is only partly covered, and that much is taken to be spread evenly over it.
    """

    def __init__(self, spans: Spans, keys: Column | int = 0, amounts: Column | None = None) -> None:
        self.last = int(spans.end.max()) if len(spans) else 0
        self.first = int(spans.start.min()) if len(spans) else 0
        if self.last - self.first > LONGEST and np.any(keys):
            self.first = self.last - LONGEST
        self._stride = self.last - self.first + 1
        self._starts, self._ends = self._place(keys, spans.start), self._place(keys, spans.end)
        self._is_partial = amounts is not None
        self._before = np.zeros(len(spans) + 1, np.int64)  # the amount in all earlier intervals
        np.cumsum(self._ends - self._starts if amounts is None else amounts, out=self._before[1:])

    def __len__(self) -> int:
        return len(self._starts)

    def _place(self, keys: Column | int, times: Column) -> Column:
        places: Column = np.minimum(np.maximum(times, self.first), self.last)
        places += keys * self._stride - self.first
        return places

    def _time(self, places: Column) -> Column:
        times: Column = places % self._stride + self.first
        return times

    def _amount_before(self, places: Column) -> Column:
        """All of each interval that has begun, less what the last of them has yet to cover."""
        begun = np.searchsorted(self._starts, places, "right")
        amount: Column = self._before[begun]
        row = np.maximum(begun - 1, 0)
        unspent = np.maximum(self._ends[row] - places, 0) * (begun > 0)
        if self._is_partial:
            density = (amount - self._before[row]) / np.maximum(self._ends[row] - self._starts[row], 1)
            unspent = (unspent * density).astype(np.int64)
        amount -= unspent
        return amount

    def covered(self, spans: Spans, keys: Column | int = 0) -> Column:
        """How much of each span the intervals of its key cover."""
        if not len(self):
            return np.zeros(len(spans), np.int64)
        after, before = (self._amount_before(self._place(keys, times)) for times in (spans.end, spans.start))
        amounts: Column = np.maximum(after - before, 0)
        return amounts

    def overlaps(self, spans: Spans, keys: Column | int = 0) -> Overlaps:
        begin, finish = self._place(keys, spans.start), self._place(keys, spans.end)
        first_row = np.searchsorted(self._ends, begin, "right")
        end_row = np.where(finish > begin, np.searchsorted(self._starts, finish), 0)
        span, row = runs.expand(first_row, end_row)
        start, end = np.maximum(begin[span], self._starts[row]), np.minimum(finish[span], self._ends[row])
        return Overlaps(self._time(start), self._time(end), span, row)

    def ending_at(self, times: Column, keys: Column) -> Overlaps:
        """For each time, the interval that holds the moment just before it."""
        return self.overlaps(Spans(times - 1, times), keys)

    def last_start(self, times: Column, keys: Column) -> Column:
        """The latest start of each key at or before each time; -1 if there is none."""
        row = np.searchsorted(self._starts, self._place(keys, times), "right") - 1
        found = self._starts[row] - keys * self._stride
        starts: Column = np.where((row >= 0) & (found >= 0) & (times >= self.first), found + self.first, -1)
        return starts

    def first_start(self, times: Column, keys: Column) -> Column:
        """The earliest start of each key at or after each time; LONGEST_TIME if there is none."""
        row = np.searchsorted(self._starts, self._place(keys, times))
        found = self._starts.take(row, mode="clip") - keys * self._stride
        exists = (row < len(self)) & (found < self._stride) & (times <= self.last)
        starts: Column = np.where(exists, found + self.first, LONGEST_TIME)
        return starts
