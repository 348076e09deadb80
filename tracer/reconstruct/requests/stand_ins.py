"""A path is found backwards from a send. For a request that has none, some thread must stand in for the sender."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Role
from tracer.model.requests import INNER
from tracer.model.table import Spans
from tracer.reconstruct.paths.history import History
from tracer.reconstruct.requests.exchanges import Exchanges, Operations
from tracer.reconstruct.sched.scheduling import Scheduled

CANDIDATES = 16  # the threads that touched a socket last


class StandIns:
    def __init__(self, history: History) -> None:
        self._history = history
        self._readers: dict[int, int] = {}  # the latest of each listener
        self.serving = np.zeros(0, np.int64)  # the threads that read or sent lately, the latest last
        self._cpu: Counter[int] = Counter()  # of the target's threads, for as long as none has done that

    def add(self, operations: Operations, scheduled: Scheduled) -> None:
        if len(reads := np.flatnonzero(operations.is_read)):
            last = reads[runs.last_of_each(operations.listener[reads])]
            self._readers |= dict(tables.rows(operations.listener[last], operations.tid[last]))
        if len(operations):
            every = np.append(self.serving, operations.tid)
            self.serving = every[np.sort(runs.last_of_each(every))][-CANDIDATES:]
        elif not len(self.serving):
            running = tables.take(scheduled.running, scheduled.spells.role[scheduled.running.spell] == Role.TARGET)
            self._cpu.update(runs.totals(running.tid, running.length))

    def filled_in(self, exchanges: Exchanges) -> Exchanges:
        """One that was never read waits for its port's latest reader. One that was read is with its reader or, if that
        is mostly idle, with the busiest thread that serves requests, such as a worker or an inner tier.
        """
        if not len(rows := np.flatnonzero(exchanges.sender == 0)):
            return exchanges
        reader, sender = exchanges.reader.copy(), exchanges.sender.copy()
        anyone = int(self.serving[-1]) if len(self.serving) else max(self._cpu, key=self._cpu.__getitem__, default=0)
        unread = rows[reader[rows] == 0]
        reader[unread] = [self._readers.get(each & ~INNER, anyone) for each in exchanges.listener[unread].tolist()]
        spans, best = Spans(exchanges.read[rows], exchanges.end[rows]), reader[rows]
        most = 2 * self._history.busy(spans, best)  # another must be clearly busier
        for tid in self.serving.tolist():
            busy = self._history.busy(spans, np.full(len(rows), tid))
            best, most = np.where((busy > most) & (2 * busy > spans.length), tid, best), np.maximum(most, busy)
        sender[rows] = best
        return replace(exchanges, reader=reader, sender=sender)
