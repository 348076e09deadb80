"""Books each thread's CPU time to its reads and sends.

Time after a read is that request's. Other time before a send is that response's. Time between a send and the next read
is nobody's. So a thread that reads A, works 3, sends A, works 1, reads B, works 2 and sends B books 3 to A and 2 to B.
"""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.track import Track
from tracer.model.table import Column, Spans, Table
from tracer.reconstruct.requests.history import MEMORY


@dataclass(frozen=True)
class Marks(Table):
    tid: Column
    ts: Column
    is_read: Column  # boolean


class CpuLedger:
    def __init__(self, running: Track) -> None:
        self._running = running
        self._booked_until = tables.empty(Marks)  # for each thread

    def book(self, operations: Marks, now: int) -> Column:
        carried = len(self._booked_until)
        marks = tables.concat(Marks, [self._booked_until, operations])
        order = runs.key_order(marks.tid)
        tids, times, is_read = marks.tid[order], marks.ts[order], marks.is_read[order] > 0
        is_last = runs.lasts(runs.firsts(tids))
        until = np.where(is_last, np.where(is_read, now, times), runs.following(times))
        precedes_send = ~runs.following(is_read) & ~is_last
        owned = np.flatnonzero(is_read | precedes_send)
        spent = self._running.covered(Spans(times[owned], until[owned]), tids[owned])
        owners = order[np.where(is_read[owned], owned, owned + 1)]
        self._booked_until = tables.take(Marks(tids, until, np.zeros_like(is_read)), is_last & (until > now - MEMORY))
        return runs.sum_by(owners, spent, len(marks))[carried:]
