"""What each thread did lately, for requests to be measured against."""

import numpy as np

from tracer.arrays import tables
from tracer.arrays.spans import disjoint
from tracer.arrays.track import Found, Track
from tracer.model.sched import Stalls, ThreadSpans, Waits
from tracer.model.table import Column, Spans
from tracer.units import SECOND

MEMORY = 120 * SECOND  # twice the longest timeout that proxies have by default
LONGEST_HAND_OFF_CHAIN = 4  # an acceptor, a reader, a worker and a writer


def wake_ups(waits: Waits) -> tuple[Spans, Column]:
    """The moments at which threads were woken, and their ids."""
    has_slept = waits.slept_at < waits.start
    times, tids = (waits.start, waits.tid) if has_slept.all() else (waits.start[has_slept], waits.tid[has_slept])
    return Spans(times, times), tids


class History:
    def __init__(self) -> None:
        self.running, self.waiting, self.wakes = Track(), Track(), Track()
        self.throttled = Track()
        self.inherited = Track()  # asleep, while the thread that would wake it was throttled

    def add(self, running: ThreadSpans, waits: Waits, stalls: Stalls, now: int) -> None:
        self.running.add(running, running.tid)
        self.waiting.add(waits, waits.tid)
        self.wakes.add(*wake_ups(waits))
        self.throttled.add(stalls, stalls.tid, stalls.group)
        if self.throttled:
            self._inherit(waits)
        for track in (self.running, self.waiting, self.wakes, self.throttled, self.inherited):
            track.forget(now - MEMORY)

    def _inherit(self, waits: Waits) -> None:
        """If A sleeps until B wakes it, A inherits the stalls that B had meanwhile, and those that B inherited.

        B's own sleep may be in this same chunk, so each round passes the news on to one more thread of a chain.
        """
        rows = np.flatnonzero((waits.slept_at < waits.start) & (waits.waker > 0))
        sleeps, sleepers, wakers = Spans(waits.slept_at[rows], waits.start[rows]), waits.tid[rows], waits.waker[rows]
        news = tables.concat(Found, [self.throttled.parts(sleeps, wakers), self.inherited.parts(sleeps, wakers)])
        found: list[Found] = []
        while len(news) and len(found) < LONGEST_HAND_OFF_CHAIN:
            found.append(disjoint(news, sleepers[news.span]))
            link = Track()
            link.add(found[-1], sleepers[found[-1].span], found[-1].group)
            news = link.parts(sleeps, wakers)
        every = tables.concat(Found, found)
        every = disjoint(every, sleepers[every.span])
        self.inherited.add(every, sleepers[every.span], every.group)
