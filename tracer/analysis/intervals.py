"""Sets of time intervals, one set per key, queried many at a time."""

import numpy as np

from tracer import tables
from tracer.tables import Array, Table

LONGEST = 1 << 40  # with 22 bits of key, a place on the line fits 63 bits


class Intervals:
    """Disjoint within a key and ordered by key and time. The keys lie end to end on one line."""

    def __init__(self, keys: Array, starts: Array, ends: Array, amounts: Array | None = None) -> None:
        self.last = int(ends.max()) if len(ends) else 0
        self.first = int(starts.min()) if len(ends) else 0
        if self.last - self.first > LONGEST and keys.any():
            self.first = self.last - LONGEST
        self._stride = self.last - self.first + 1
        self._starts, self._ends = self._place(keys, starts), self._place(keys, ends)
        self._is_thinned = amounts is not None
        self._before = np.zeros(len(keys) + 1, np.int64)
        np.cumsum(self._ends - self._starts if amounts is None else amounts, out=self._before[1:])

    @classmethod
    def of(cls, table: Table, key: str | None = None) -> "Intervals":
        return cls(table[key] if key else np.zeros_like(table["start"]), table["start"], table["end"])

    def __len__(self) -> int:
        return len(self._starts)

    def _place(self, keys: Array | int, times: Array) -> Array:
        places: Array = np.minimum(np.maximum(times, self.first), self.last)
        places += keys * self._stride - self.first
        return places

    def _times(self, places: Array) -> Array:
        times: Array = places % self._stride + self.first
        return times

    def _amount_before(self, places: Array) -> Array:
        begun = np.searchsorted(self._starts, places, "right")
        amount: Array = self._before[begun]
        row = np.maximum(begun - 1, 0)
        unspent = np.maximum(self._ends[row] - places, 0) * (begun > 0)
        if self._is_thinned:
            density = (amount - self._before[row]) / np.maximum(self._ends[row] - self._starts[row], 1)
            unspent = (unspent * density).astype(np.int64)
        amount -= unspent
        return amount

    def covered(self, keys: Array | int, starts: Array, ends: Array) -> Array:
        """How much of each span the intervals of its key cover."""
        if not len(self):
            return np.zeros(len(starts), np.int64)
        after, before = (self._amount_before(self._place(keys, times)) for times in (ends, starts))
        amounts: Array = np.maximum(after - before, 0)
        return amounts

    def overlaps(self, keys: Array | int, starts: Array, ends: Array) -> Table:
        """Each common part of a `span` asked about and a `row` held here."""
        begin, finish = self._place(keys, starts), self._place(keys, ends)
        last = np.where(finish > begin, np.searchsorted(self._starts, finish), 0)
        span, row = tables.expand(np.searchsorted(self._ends, begin, "right"), last)
        return {
            "span": span,
            "row": row,
            "start": self._times(np.maximum(begin[span], self._starts[row])),
            "end": self._times(np.minimum(finish[span], self._ends[row])),
        }

    def last_start(self, keys: Array, times: Array) -> Array:
        """The latest start of each key at or before each time; -1 if there is none."""
        row = np.searchsorted(self._starts, self._place(keys, times), "right") - 1
        found = self._starts[row] - keys * self._stride
        return np.where((row >= 0) & (found >= 0) & (times >= self.first), found + self.first, -1)

    def thinned(self, grain: int) -> "Intervals":
        """Short neighbours become one interval that is partly covered. Totals stay exact."""
        is_long = self._ends - self._starts >= grain
        begins = tables.changes(self._starts // grain) | tables.changes(self._starts // self._stride) | is_long
        first, last = np.flatnonzero(begins), np.flatnonzero(tables.last_of(begins))
        starts, amounts = self._starts[first], self._before[last + 1] - self._before[first]
        return Intervals(starts // self._stride, self._times(starts), self._times(self._ends[last]), amounts)


def union(starts: Array, ends: Array) -> Table:
    starts, ends = np.sort(starts, kind="stable"), np.sort(ends, kind="stable")  # quick on ordered runs
    begins = np.append(True, starts[1:] > ends[:-1])[: len(starts)]
    return {"start": starts[begins], "end": ends[tables.last_of(begins)]}


def lengths(table: Table) -> Array:
    length: Array = table["end"] - table["start"]
    return length


def clipped(table: Table, start: int, end: int) -> Table:
    """The parts that lie between two times. Rows of no length count where they lie."""
    if not tables.size(table) or (table["start"].min() >= start and table["end"].max() <= end):
        return table
    inside = tables.take(table, (table["end"] > start) & (table["start"] < end))
    return inside | {"start": np.maximum(inside["start"], start), "end": np.minimum(inside["end"], end)}


def ordered(table: Table, key: str) -> Table:
    return tables.take(table, np.lexsort((table["start"], table[key])))


def disjoint(table: Table, key: str) -> Table:
    """Orders the rows, and trims each so that it starts after the earlier ones of its key."""
    if not tables.size(table):
        return table
    table = ordered(table, key)
    first = table["start"].min()
    base = (np.cumsum(tables.changes(table[key])) - 1) * (table["end"].max() - first + 1) - first
    reached = np.append(0, np.maximum.accumulate(table["end"] + base)[:-1]) - base
    table["start"] = np.maximum(table["start"], reached)
    return tables.take(table, table["end"] > table["start"])
