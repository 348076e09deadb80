"""Pairs reads with sends, by the rules of each transport."""

import numpy as np

from tracer.arrays import tables
from tracer.model.records import Transport
from tracer.model.requests import PORT_BITS
from tracer.model.table import Column
from tracer.model.trace import Chunk
from tracer.reconstruct.requests.calls import CallLinker
from tracer.reconstruct.requests.datagrams import DatagramPairing
from tracer.reconstruct.requests.exchanges import Exchanges, Operations, listener_of
from tracer.reconstruct.requests.history import History
from tracer.reconstruct.requests.own_cpu import CpuLedger, Marks
from tracer.reconstruct.requests.streams import StreamPairing


class SocketPairing:
    def __init__(self, history: History) -> None:
        self._streams, self._datagrams = StreamPairing(history), DatagramPairing()
        self._calls, self._ledger = CallLinker(), CpuLedger(history.running)
        self.look_ahead = self._calls.look_ahead

    def _operations(self, chunk: Chunk) -> Operations:
        reads, sends = chunk.records.read, chunk.records.send
        calls = self._calls.link(sends, chunk.records.call, chunk.end)
        if not len(reads) and not len(sends):
            return tables.empty(Operations)
        order, no_reads = np.argsort(np.append(reads.ts, sends.ts), kind="stable"), np.zeros_like(reads.ts)

        def merged(of_reads: Column, of_sends: Column) -> Column:
            return np.concatenate((of_reads, of_sends))[order]

        ts, tid, size = merged(reads.ts, sends.ts), merged(reads.tid, sends.tid), merged(reads.bytes, sends.bytes)
        is_read = order < len(reads)
        return Operations(
            ts=ts,
            wire=ts - merged(reads.unread, sends.late),
            is_read=is_read,
            socket=merged(reads.socket, sends.socket),
            listener=merged(listener_of(reads), listener_of(sends)),
            tid=tid,
            bytes=size,
            left=merged(reads.left, np.zeros_like(sends.ts)),
            # A read that was not seen is dated at its answer, so the work came before it, as it does for a send.
            own_cpu=self._ledger.book(Marks(tid, ts, is_read & (size > 0)), chunk.end),
            call_start=merged(no_reads, calls.start),
            call_end=merged(no_reads, calls.end),
        )

    def feed(self, chunk: Chunk, is_last: bool) -> Exchanges:
        """The exchanges that are over, answered or not."""
        operations, records = self._operations(chunk), chunk.records
        is_datagram = operations.listener >> PORT_BITS == Transport.UDP
        on_streams = self._streams.feed(tables.take(operations, ~is_datagram), records.close, chunk.end, is_last)
        in_datagrams = self._datagrams.feed(tables.take(operations, is_datagram), records.arrive, chunk.end, is_last)
        return tables.concat(Exchanges, [on_streams, in_datagrams])

    def provisional(self, now: int) -> Exchanges:
        """Those that have an answer, though more of it may follow."""
        exchanges = tables.concat(Exchanges, [self._streams.open, self._datagrams.provisional(now)])
        return tables.take(exchanges, (exchanges.sender > 0) & (exchanges.reader > 0))
