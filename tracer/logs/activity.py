"""What the target's threads did together, in half-millisecond bins."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import union
from tracer.errors import CgtraceError
from tracer.model.records import Role
from tracer.model.requests import Parts
from tracer.model.table import Column, Spans
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND, US

BIN = 500 * US
FULL = 250  # a bin that is all covered; it fits a byte
LONGEST = 7200 * SECOND  # 72 MB of bins
# The rows of the bins. Each of the first three is the time in which any thread was in that state or an earlier one.
RUNNING, THROTTLED, RUNQUEUE, ARRIVALS, SENDS = ROWS = range(5)


@dataclass(frozen=True)
class Activity:
    origin: int
    bins: Column

    def split(self, spans: Spans) -> Parts[Column]:
        def before(bins: Column, through: Column, times: Column) -> Column:
            index, into = np.divmod(times - self.origin, BIN)
            amount: Column = (through[index] * BIN - bins[index] * (BIN - into)) // FULL
            return amount

        parts, counted = [], np.zeros_like(spans.start)
        for bins in self.bins[: RUNQUEUE + 1]:
            through = np.cumsum(bins, dtype=np.int64)
            covered = (before(bins, through, spans.end) - before(bins, through, spans.start)).clip(
                counted, spans.length
            )
            parts.append(covered - counted)
            counted = covered
        return Parts(parts[RUNNING], parts[THROTTLED], parts[RUNQUEUE], spans.length - counted)


class ActivityTally:
    def __init__(self) -> None:
        self._bins = np.zeros((len(ROWS), 0), np.uint8)
        self._origin = self._count = 0

    def _add(self, row: int, first: int, amounts: Column) -> None:
        """A wait comes whole when it ends, so it may add to bins that earlier steps have filled."""
        bins = self._bins[row, first : first + len(amounts)]
        bins[:] = np.minimum(bins + amounts, FULL)

    def add(self, step: Step) -> None:
        if step.end - step.start > LONGEST:
            raise CgtraceError("--requests covers at most 2 hours of a recording; narrow it with --from and --to")
        self._origin, self._count = step.start, (step.end - step.start) // BIN + 1
        if self._count > self._bins.shape[1]:
            self._bins = np.pad(self._bins, ((0, 0), (0, self._count)))
        sched, records, busy = step.sched, step.chunk.records, tables.empty(Spans)
        is_target = sched.spells.role == Role.TARGET
        for row, states in ((RUNNING, sched.running), (THROTTLED, sched.stalls), (RUNQUEUE, sched.waits)):
            own = tables.take(Spans(states.start, states.end), is_target[states.spell])
            if len(busy := union(tables.concat(Spans, [busy, own]))):
                first = (int(busy.start[0]) - self._origin) // BIN
                edges = self._origin + BIN * np.arange(first, self._count + 1)
                self._add(row, first, np.round(Intervals(busy).covered(Spans(edges[:-1], edges[1:])) * FULL / BIN))
        for row, times in ((ARRIVALS, records.read.ts - records.read.unread), (SENDS, records.send.ts)):
            if len(places := (times[(times >= step.start) & (times < step.end)] - self._origin) // BIN):
                self._add(row, int(places.min()), np.bincount(places - places.min()))

    def result(self) -> Activity:
        return Activity(self._origin, self._bins[:, : self._count])
