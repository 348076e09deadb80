"""A runtime's own timers, such as Go's Sleep or asyncio's. The kernel sees one only if its thread goes idle.

While such a timer runs, a stall of its thread costs the request nothing. But the walk finds the thread throttled.
"""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.spans import between, clipped, union
from tracer.model.requests import Delays, TimerSigns
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import TIMER, History
from tracer.reconstruct.paths.turns import Away
from tracer.reconstruct.paths.walk import Turns, Walk
from tracer.units import MS, SECOND

MOST_SPANS = 2000  # in a chunk; a busier server counts as never free, and shows its timers in other ways
SHORTEST_FREE_TIME = 5 * MS  # a shorter gap between requests is spent tidying up after the last
TIDYING_UP = 5 * MS  # of CPU time
LAG = 8 * SECOND  # until then, a later piece of a response may show that a request was still in hand


def cut_out_proven(walk: Walk, is_shared: Column, history: History) -> tuple[Turns, Away]:
    """A thread that goes idle has nothing ready to run. So if it holds a request from one idle moment to another, and a
    timer ends the last, the request waited for a timer throughout. `is_shared` marks the turns that their thread spent
    partly on other requests; one that has a thread to itself may really sleep twice.
    """
    turns, rows = walk.turns, np.flatnonzero(is_shared)
    if TIMER not in history.sleeps or not len(rows):
        return turns, tables.empty(Away)
    own = tables.take(walk.newest_stays, rows)
    own = replace(own, end=own.end - 1)
    first, last = history.idle.first_start(own, own.tid), history.idle.last_start(own, own.tid)
    is_proven = (last > own.start) & (history.sleeps[TIMER].last_start(own, own.tid) == last)
    rows, first, last = rows[is_proven], first[is_proven], last[is_proven]
    start = turns.start.copy()
    start[rows] = last
    earlier = replace(tables.take(turns, rows), end=first)
    away = Away(first, last, earlier.request, np.full(len(rows), TIMER))
    return tables.concat(Turns, [replace(turns, start=start), earlier]), away


def doubtful(delays: Delays, read: Column, has_called: Column) -> Column:
    """For each request, the throttled time that a hidden timer may have run through.

    What came before the read is certain, and so is the last stall, which held up the answer. So is a call.
    """
    last_start = np.zeros(len(read), np.int64)
    np.maximum.at(last_start, delays.request, delays.start)
    is_between = (delays.start > read[delays.request]) & (delays.start < last_start[delays.request])
    rows = np.flatnonzero(is_between & ~has_called[delays.request])
    return runs.sum_by(delays.request[rows], delays.amount[rows], len(read))


class Background:
    """How busy the serving threads are while they have no request to work on."""

    def __init__(self, history: History, start: int) -> None:
        self._history, self._since = history, start
        self._in_hand = tables.empty(Spans)  # the union of the requests that are over

    def add(self, in_hand: Spans) -> None:
        if len(in_hand) > MOST_SPANS:
            in_hand = between(in_hand.start.min(), in_hand.end.max())
        if len(in_hand):
            self._in_hand = union(tables.concat(Spans, [self._in_hand, in_hand]))

    def is_due(self, now: int) -> bool:
        return now - self._since >= 2 * LAG

    def take(self, until: int, still_open: Spans, tids: Column) -> TimerSigns:
        start, self._since = self._since, max(until, self._since)
        busy = union(clipped(tables.concat(Spans, [self._in_hand, still_open]), start, until))
        self._in_hand = tables.take(self._in_hand, self._in_hand.end > until)
        if not len(tids) or until <= start:
            return TimerSigns()

        free = Spans(np.append(start, busy.end), np.append(busy.start, until))
        free = tables.take(free, free.length > SHORTEST_FREE_TIME)
        each, threads = Spans(np.tile(free.start, len(tids)), np.tile(free.end, len(tids))), np.repeat(tids, len(free))
        ran, waited = (
            track.covered(each, threads).reshape(len(tids), len(free)).sum(0)
            for track in (self._history.running, self._history.waiting)
        )
        # A thread that is throttled on its way to sleep waits without having any work.
        is_telling = (ran >= TIDYING_UP) | (2 * waited < free.length)
        free_time, work = (int(each[is_telling].sum()) for each in (free.length, ran + waited))
        return TimerSigns(time=until - start, free_time=free_time, free_work=work)
