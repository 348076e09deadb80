"""Walks back along wake-ups: from a thread at a moment to the watched thread that last woke it, and on from there.

    worker          ....run....|             A turn that ends on the proxy at 9 and starts at 1 has three stays:
    proxy     run|             |run|         the proxy from 7 to 9, the worker from 3 to 7, and the proxy from 1 to 3.
              1  3             7   9

Requests that queue together share long paths: behind a lock, thousands of hand-offs. So no path is followed step by
step. Each hand-off knows the one 1, 2, 4, 8... before it, and any number of steps is a few such jumps.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.journal import NO_ROW, Page
from tracer.arrays.track import Track
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import HandOffs
from tracer.units import LONGEST_TIME


@dataclass(frozen=True)
class Turns(Spans):
    """A stretch of a request that is known to end on this thread."""

    tid: Column
    request: Column  # its row


class Trails:
    """All the hand-offs that some turns may meet."""

    def __init__(self, page: Page[HandOffs]) -> None:
        self.page, self.wakers = page, page.events.waker
        self.times = np.append(page.events.ts, -LONGEST_TIME)  # so NO_ROW is before every turn
        self._jumps: list[Column] = []

    def jump(self, level: int) -> Column:
        """For each hand-off, the one that is 2**level before it on its trail."""
        if not self._jumps:
            self._jumps.append(np.append(self.page.before(self.wakers, self.page.events.ts - 1), NO_ROW))
        while len(self._jumps) <= level:
            self._jumps.append(self._jumps[-1][self._jumps[-1]])
        return self._jumps[level]

    @cached_property
    def stays(self) -> Spans:
        """For each hand-off, its waker's time since it was woken itself; of no length if it never was."""
        ends = self.page.events.ts
        return Spans(np.where(self.jump(0)[:-1] == NO_ROW, ends, self.times[self.jump(0)[:-1]]), ends)


class Walk:
    def __init__(self, turns: Turns, trails: Trails) -> None:
        self.turns, self._trails = turns, trails
        latest = trails.page.before(turns.tid, turns.end) if len(trails.page) else np.full(len(turns), NO_ROW)
        self._rows = np.flatnonzero(trails.times[latest] > turns.start)  # the turns that have a hand-off
        self._latest = self._earliest = latest[self._rows]
        self._steps, self._levels = np.zeros(len(self._rows), np.int64), 0  # from the latest to the earliest
        floors = turns.start[self._rows]
        while len(floors) and (trails.times[trails.jump(self._levels)[self._latest]] > floors).any():
            self._levels += 1
        for level in reversed(range(self._levels)):
            further = trails.jump(level)[self._earliest]
            is_inside = trails.times[further] > floors
            self._earliest = np.where(is_inside, further, self._earliest)
            self._steps += is_inside.astype(np.int64) << level

    def of(self, rows: Column) -> Walk:
        return Walk(tables.take(self.turns, rows), self._trails)

    def until(self, rows: Column, times: Column) -> Turns:
        """Those turns, ended early, each on the thread that it was on then."""
        later = Walk(replace(tables.take(self.turns, rows), start=times), self._trails)
        tids = later.turns.tid.copy()
        tids[later._rows] = later._oldest_stays.tid
        return Turns(self.turns.start[rows], times, tids, later.turns.request)

    @cached_property
    def newest_stays(self) -> Turns:
        """One for each turn: the time on its own thread."""
        if not len(self._rows):
            return self.turns
        start = self.turns.start.copy()
        start[self._rows] = self._trails.times[self._latest]
        return replace(self.turns, start=start)

    @cached_property
    def _oldest_stays(self) -> Turns:
        turns, trails = tables.take(self.turns, self._rows), self._trails
        return Turns(turns.start, trails.times[self._earliest], trails.wakers[self._earliest], turns.request)

    def covered(self, track: Track) -> Column:
        """How much of each turn the track covers, on whichever thread the path is."""
        total = track.covered(self.newest_stays, self.newest_stays.tid)
        if not len(self._rows):
            return total
        found, place = track.covered(self._oldest_stays, self._oldest_stays.tid), self._latest.copy()
        if self._levels:
            amounts = np.append(track.covered(self._trails.stays, self._trails.wakers), 0)
        for level in range(self._levels):  # `amounts` now has the total over 2**level stays from each hand-off
            jump, moving = self._trails.jump(level), np.flatnonzero(self._steps >> level & 1)
            found[moving] += amounts[place[moving]]
            place[moving] = jump[place[moving]]
            amounts = amounts + amounts[jump]
        total[self._rows] += found
        return total

    def earlier_stays(self, most: int) -> Turns:
        """The stays before the newest, but of each turn only about the last `most`."""
        turn, step = runs.expand(np.zeros_like(self._steps), np.minimum(self._steps, most))
        if not len(turn):
            return self._oldest_stays
        place, trails = self._latest[turn], self._trails
        for level in range(int(step.max()).bit_length()):
            place = np.where(step >> level & 1, trails.jump(level)[place], place)
        requests = self.turns.request[self._rows[turn]]
        between = Turns(trails.stays.start[place], trails.stays.end[place], trails.wakers[place], requests)
        return tables.concat(Turns, [between, tables.take(self._oldest_stays, self._steps <= most)])
