"""Exchanges on UDP sockets: first in, first answered."""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Arrivals
from tracer.model.requests import Ending
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import MEMORY
from tracer.reconstruct.requests.exchanges import (
    IGNORED,
    Exchanges,
    Operations,
    listener_of,
    unread_exchanges,
    with_tier,
)
from tracer.units import SECOND

PATIENCE = 3 * SECOND  # from the read, after which a datagram counts as never answered; resolvers retry by then


def _backlog(is_read: Column) -> tuple[Column, Column]:
    """How many datagrams await an answer after each operation, and marks on all but the sends that answer nothing.

    Send, read, read, send gives the backlogs 0, 1, 2, 1, and the first send no mark.
    """
    balance = np.cumsum(np.where(is_read, 1, -1))
    surplus_sends = -np.minimum.accumulate(np.minimum(balance, 0))
    return balance + surplus_sends, np.diff(surplus_sends, prepend=0) == 0


def _pair(operations: Operations, given_up_before: int) -> tuple[Exchanges, Operations]:
    """The exchanges of one socket, and the operations that cannot be paired yet."""
    backlog, is_wanted = _backlog(operations.is_read)
    operations, backlog = tables.take(operations, is_wanted), backlog[is_wanted]
    is_read = operations.is_read
    # The backlog never again falls below a datagram that is not answered.
    is_unanswered = is_read & (np.minimum.accumulate(backlog[::-1])[::-1] >= backlog)
    undecided = np.flatnonzero(is_unanswered & (operations.ts >= given_up_before))
    cut = undecided[0] if len(undecided) else len(operations)
    read_rows, send_rows = np.flatnonzero(is_read[:cut]), np.flatnonzero(~is_read[:cut])
    reads, nothing = tables.take(operations, read_rows), np.zeros_like(read_rows)

    def of_answer(column: Column) -> Column:
        values = nothing.copy()
        values[~is_unanswered[read_rows]] = column[send_rows]
        return values

    end, is_answered = np.maximum(of_answer(operations.ts), reads.ts), ~is_unanswered[read_rows]
    exchanges = Exchanges(
        **dict.fromkeys(("end", "first_sent", "last_sent", "done"), end),
        start=reads.wire,
        socket=reads.socket,
        listener=with_tier(reads.listener, reads.flags),
        ending=np.where(is_answered, Ending.WHOLE, IGNORED),
        is_evident=is_answered,
        read=reads.ts,
        reader=reads.tid,
        last_arrival=reads.wire,
        sender=of_answer(operations.tid),
        is_answered=is_answered,
        bytes_in=reads.bytes,
        bytes_out=of_answer(operations.bytes),
        ordinal=nothing,
        overlapped=nothing,
    )
    return exchanges, tables.take(operations, slice(cut, None))


class DatagramPairing:
    def __init__(self) -> None:
        self._queued: dict[int, Column] = {}  # arrival times, for each socket
        self._listeners: dict[int, int] = {}  # of those sockets
        self._undecided: dict[int, Operations] = {}

    def _dated(self, socket: int, operations: Operations) -> Operations:
        """Finds each read's arrival by counting back from the end of the queue, so that no error lasts.

        If five have arrived by the time of a read that leaves two queued, it took the third.
        """
        reads, queued = np.flatnonzero(operations.is_read), self._queued.get(socket)
        if queued is None or not len(reads):
            return operations
        times = operations.ts[reads]
        position = np.searchsorted(queued, times, "right") - operations.left[reads] - 1
        # A datagram can be read, or counted as queued, a moment before its arrival is stamped.
        position += position == np.append(-1, position[:-1])
        is_known, wire = position >= 0, operations.wire.copy()
        wire[reads[is_known]] = np.minimum(np.append(queued, times[-1])[position[is_known]], times[is_known])
        self._queued[socket] = queued[max(position[-1] + 1, 0) :]
        return replace(operations, wire=wire)

    def feed(self, operations: Operations, arrivals: Arrivals, now: int) -> Exchanges:
        listeners = with_tier(listener_of(arrivals), arrivals.flags)
        for socket, rows in runs.by_key(arrivals.socket):
            self._listeners[socket] = int(listeners[rows[-1]])
            self._queued[socket] = np.append(self._queued.get(socket, rows[:0]), arrivals.ts[rows])
        for socket, rows in runs.by_key(operations.socket):
            fresh = self._dated(socket, tables.take(operations, rows))
            self._undecided[socket] = tables.concat(
                Operations, [self._undecided.get(socket, tables.empty(Operations)), fresh]
            )
        self._queued = {key: times for key, times in self._queued.items() if len(times) and times[-1] > now - MEMORY}
        self._listeners = {socket: self._listeners[socket] for socket in self._queued}
        paired = {key: _pair(each, now - PATIENCE) for key, each in self._undecided.items()}
        self._undecided = {socket: rest for socket, (_, rest) in paired.items() if len(rest)}
        return tables.concat(Exchanges, (exchanges for exchanges, _ in paired.values()))

    def still_open(self, now: int) -> Exchanges:
        found = [_pair(each, now + 1)[0] for each in self._undecided.values()]
        for socket, times in self._queued.items():
            if listener := self._listeners[socket]:  # format 1 does not have it
                same = (np.full(len(times), each) for each in (socket, listener, Ending.WAITING))
                found.append(unread_exchanges(Spans(times, np.full(len(times), now)), *same))
        return tables.concat(Exchanges, found)
