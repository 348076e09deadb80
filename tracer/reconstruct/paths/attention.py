"""Which request each thread was busy with, as far as its reads and sends tell.

A thread is with one connection from a read there until it touches another. Before a send to a new connection, it has
been with that since its last send elsewhere. Time between a send and the next read is nobody's.

    read A, work 3, send A, work 1, read B, work 2, send B, work 4, send C    gives A 3, B 2 and C 4
"""

import numpy as np

from tracer.arrays import runs
from tracer.arrays.journal import NO_ROW, Page, at
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import Touches
from tracer.units import LONGEST_TIME


class Attention:
    def __init__(self, page: Page[Touches]) -> None:
        self._page, touches = page, page.events
        is_new_thread, is_read = runs.firsts(touches.tid), touches.is_read > 0
        turns_away = is_new_thread | runs.firsts(touches.socket) | (touches.socket == 0)
        reads_anew = is_read & ~runs.previous(is_read)
        begins = turns_away | reads_anew  # a visit: reads and then sends, on one socket
        self._visit, first = np.cumsum(begins) - 1, np.flatnonzero(begins)
        began, is_threads_first, follows_send = touches.ts[first], is_new_thread[first], ~is_read[first - 1]
        earlier = np.where(is_threads_first, -LONGEST_TIME, np.where(follows_send, touches.ts[first - 1], began))
        self._since = np.where(is_read[first], began, earlier)
        self._begins_with_read = is_read[first]
        self._until = np.where(runs.following(is_threads_first), LONGEST_TIME, runs.following(began))
        self._rounds = np.cumsum(reads_anew & turns_away)
        self._has_shared = bool((~runs.firsts(touches.ts) & turns_away & (touches.socket > 0)).any())

    def _of_visit(self, column: Column, rows: Column, otherwise: int) -> Column:
        return at(column, at(self._visit, rows, NO_ROW), otherwise)

    def left_at(self, tids: Column, read: Column) -> Column:
        """When the thread that made each read turned to another connection."""
        return self._of_visit(self._until, self._page.before(tids, read), LONGEST_TIME)

    def turned_at(self, tids: Column, sent: Column) -> Column:
        """Since when it had been with the connection of its next send."""
        return self._of_visit(self._since, self._page.after(tids, sent), LONGEST_TIME)

    def next_touch(self, tids: Column, times: Column) -> Spans:
        """From each thread's last touch before each time to its first from then on."""
        page = self._page
        last, following = page.before(tids, times - 1), page.after(tids, times)
        return Spans(at(page.events.ts, last, LONGEST_TIME), at(page.events.ts, following, LONGEST_TIME))

    def has_read(self, tids: Column, sent: Column) -> Column:
        """Whether it turned to that connection by reading from it."""
        return self._of_visit(self._begins_with_read, self._page.after(tids, sent), 0) > 0

    def went_round(self, spans: Spans, tids: Column) -> Column:
        """Marks the spans in which the thread answered something and then read elsewhere, as an event loop does."""
        first, last = self._page.after(tids, spans.start), self._page.before(tids, spans.end - 1)
        return np.greater(at(self._rounds, last, 0), at(self._rounds, first, LONGEST_TIME))

    def sharers(self, tids: Column, times: Column) -> Column:
        """How many requests each read or send was for, as HTTP/2 allows."""
        if not self._has_shared:
            return np.ones(len(tids), np.int64)
        counts: Column = self._page.before(tids, times) - self._page.after(tids, times) + 1
        return counts.clip(1)

    def touches_sockets(self, tids: Column) -> Column:
        return self._page.after(tids, np.full(len(tids), -LONGEST_TIME)) >= 0
