"""Exchanges on UDP sockets: first in, first answered."""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import SocketEvents
from tracer.model.table import Column
from tracer.reconstruct.requests.exchanges import Exchanges, Operations
from tracer.reconstruct.requests.history import MEMORY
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

    exchanges = Exchanges(
        start=reads.wire,
        end=np.maximum(of_answer(operations.ts), reads.ts),
        socket=reads.socket,
        listener=reads.listener,
        read=reads.ts,
        reader=reads.tid,
        sender=of_answer(operations.tid),
        bytes_in=reads.bytes,
        bytes_out=of_answer(operations.bytes),
        own_cpu=reads.own_cpu + of_answer(operations.own_cpu),
        ordinal=nothing,
        overlapped=nothing,
        pauses=nothing,
        call_start=of_answer(operations.call_start),
        call_end=of_answer(operations.call_end),
    )
    return exchanges, tables.take(operations, slice(cut, None))


class DatagramPairing:
    def __init__(self) -> None:
        self._queued: dict[int, Column] = {}  # arrival times, for each socket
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

    def feed(self, operations: Operations, arrivals: SocketEvents, now: int, is_last: bool) -> Exchanges:
        for socket, rows in runs.by_key(arrivals.socket):
            self._queued[socket] = np.append(self._queued.get(socket, rows[:0]), arrivals.ts[rows])
        for socket, rows in runs.by_key(operations.socket):
            fresh = self._dated(socket, tables.take(operations, rows))
            self._undecided[socket] = tables.concat(
                Operations, [self._undecided.get(socket, tables.empty(Operations)), fresh]
            )
        self._queued = {key: times for key, times in self._queued.items() if len(times) and times[-1] > now - MEMORY}
        paired = {key: _pair(each, now + 1 if is_last else now - PATIENCE) for key, each in self._undecided.items()}
        self._undecided = {socket: rest for socket, (_, rest) in paired.items() if len(rest)}
        return tables.concat(Exchanges, (exchanges for exchanges, _ in paired.values()))

    def provisional(self, now: int) -> Exchanges:
        return tables.concat(Exchanges, (_pair(each, now + 1)[0] for each in self._undecided.values()))
