"""One kind of event for every thread, over the recent past and in bounded memory."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.table import Column, Spans, Table

MOST_EVENTS = 1_200_000  # six seconds of the reads and sends of a saturated redis
TIME_BITS = 40  # 18 minutes, which leaves a place room for a thread's id
NO_ROW = -1


@dataclass(frozen=True)
class ThreadEvents(Table):
    ts: Column
    tid: Column


class Page[E: ThreadEvents]:
    """Events in order of thread and time, to be searched by both at once."""

    def __init__(self, events: E) -> None:
        is_in_order = (events.tid[1:] >= events.tid[:-1]).all()
        self.events = events if is_in_order else tables.take(events, runs.key_order(events.tid))
        self._origin = int(events.ts.min()) - 1 if len(events) else 0
        self._places = self._place(self.events.tid, self.events.ts)

    def __len__(self) -> int:
        return len(self._places)

    def _place(self, tids: Column, times: Column) -> Column:
        places: Column = (times - self._origin).clip(0, (1 << TIME_BITS) - 1)
        places += tids << TIME_BITS
        return places

    def _if_of(self, rows: Column, tids: Column) -> Column:
        if not len(self):
            return np.full(len(rows), NO_ROW)
        return np.where((rows < len(self)) & (self.events.tid.take(rows, mode="clip") == tids), rows, NO_ROW)

    def before(self, tids: Column, times: Column) -> Column:
        """The row of each thread's last event at or before each time, or NO_ROW."""
        return self._if_of(np.searchsorted(self._places, self._place(tids, times), "right") - 1, tids)

    def after(self, tids: Column, times: Column) -> Column:
        """The row of its first at or after that time, or NO_ROW."""
        return self._if_of(np.searchsorted(self._places, self._place(tids, times)), tids)


def at(column: Column, rows: Column, otherwise: int) -> Column:
    """A column's value at each row, and `otherwise` at NO_ROW."""
    if not len(column):
        return np.full(len(rows), otherwise)
    values: Column = column[rows].astype(np.int64, copy=False)
    values[rows == NO_ROW] = otherwise
    return values


class Journal[E: ThreadEvents]:
    def __init__(self, kind: type[E]) -> None:
        self._kind = kind
        self._blocks: deque[tuple[int, int, E]] = deque()  # each with its first and last time
        self._count = 0
        self.whole_since = -(1 << 62)  # some from before this time have been dropped

    def add(self, events: E) -> None:
        """Each thread's must be in order of time."""
        if len(events):
            self._blocks.append((int(events.ts.min()), int(events.ts.max()), events))
            self._count += len(events)

    def forget(self, before: int) -> None:
        while self._blocks and (self._blocks[0][1] < before or (self._count > MOST_EVENTS and len(self._blocks) > 2)):
            _, last, events = self._blocks.popleft()
            self._count, self.whole_since = self._count - len(events), max(self.whole_since, last + 1)

    def page(self, spans: Spans) -> Page[E]:
        """At least all the events that lie in any of the spans."""
        earliest, latest = (spans.start.min(), spans.end.max()) if len(spans) else (1, 0)
        reached = (
            events
            for first, last, events in self._blocks
            if last >= earliest and first <= latest and ((spans.start <= last) & (spans.end >= first)).any()
        )
        return Page(tables.concat(self._kind, reached))
