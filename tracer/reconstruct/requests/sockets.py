"""Pairs reads with sends, by the rules of each transport."""

from dataclasses import replace

import numpy as np

from tracer.arrays import tables
from tracer.model.records import Frames, Message, Records, Transport
from tracer.model.table import Column
from tracer.model.trace import Chunk
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.paths.history import History, Touches
from tracer.reconstruct.requests.connections import HangUps, Unread
from tracer.reconstruct.requests.datagrams import DatagramPairing
from tracer.reconstruct.requests.exchanges import Exchanges, Operations, listener_of, transport_of
from tracer.reconstruct.requests.fragments import judged
from tracer.reconstruct.requests.http2.pairing import Http2Pairing, Missed, touches_of_frames
from tracer.reconstruct.requests.streams import StreamPairing
from tracer.units import SECOND

LATEST_ANSWER = 20 * SECOND  # after a hang-up; until then an answer may come, and show the request's path


def without_dead_sockets(records: Records) -> Records:
    """A TCP socket that has been reset has no port. What is then read from it was abandoned before."""
    reads, arrivals = records.read, records.arrive
    return replace(
        records,
        read=tables.take(reads, (reads.port > 0) | (reads.transport != Transport.TCP)),
        arrive=tables.take(arrivals, (arrivals.port > 0) | (arrivals.transport != Transport.TCP)),
    )


def operations_of(records: Records) -> Operations:
    reads, sends = records.read, records.send
    if not len(reads) and not len(sends):
        return tables.empty(Operations)
    order = np.argsort(np.append(reads.ts, sends.ts), kind="stable")

    def merged(of_reads: Column, of_sends: Column) -> Column:
        both: Column = np.concatenate((of_reads, of_sends))[order]
        return both

    ts = merged(reads.ts, sends.ts)
    operations = Operations(
        ts=ts,
        wire=ts - merged(reads.unread, sends.late),
        is_read=order < len(reads),
        socket=merged(reads.socket, sends.socket),
        listener=merged(listener_of(reads), listener_of(sends)),
        tid=merged(reads.tid, sends.tid),
        bytes=merged(reads.bytes, sends.bytes),
        left=merged(reads.left, np.zeros_like(sends.ts)),
        flags=merged(reads.flags, sends.flags),
    )
    return tables.take(operations, operations.flags & Message.UPKEEP == 0)


def touches_of(operations: Operations, frames: Frames) -> Touches:
    """A read that was not seen is dated at its answer, so it tells nothing. The columns are narrow, to be kept."""
    socket = (operations.socket * (transport_of(operations.listener) != Transport.UDP)).astype(np.uint32)
    is_telling = ((operations.bytes > 0) | (operations.is_read == 0)) & (operations.flags & Message.FRAMED == 0)
    touches = tables.take(Touches(operations.ts, operations.tid, socket, operations.is_read), is_telling)
    if not len(frames):
        return touches
    touches = tables.concat(Touches, [touches, touches_of_frames(frames)])
    return tables.take(touches, np.argsort(touches.ts, kind="stable"))


def _without_parts_of(unread: Exchanges, others: Exchanges) -> Exchanges:
    """The unread rest of a request that has been partly read is not another request."""
    return tables.take(unread, ~np.isin(unread.socket, others.socket[others.is_answered == 0]))


class SocketPairing:
    def __init__(self, history: History) -> None:
        self._history, self._streams, self._datagrams = history, StreamPairing(history), DatagramPairing()
        self._unread, self._hang_ups = Unread(), HangUps()
        self._http2 = Http2Pairing(history, self._hang_ups)

    def _in_turns(self, operations: Operations) -> Operations:
        """Those of connections where reads and sends take turns. What came before HTTP/2 was noticed is void."""
        is_in_turns = transport_of(operations.listener) != Transport.UDP
        if len(framed := operations.socket[operations.flags & Message.FRAMED > 0]):
            self._streams.open = tables.take(self._streams.open, ~np.isin(self._streams.open.socket, framed))
            is_in_turns &= ~np.isin(operations.socket, framed)
        return tables.take(operations, is_in_turns)

    def feed(self, chunk: Chunk, operations: Operations, gaps: Gaps) -> tuple[Exchanges, Missed]:
        """The exchanges that are over, answered or not."""
        records, hang_ups = chunk.records, self._hang_ups
        is_datagram = transport_of(operations.listener) == Transport.UDP
        is_on_stream = (records.arrive.transport == Transport.TCP) | (records.arrive.transport == Transport.UNIX)
        hang_ups.add(records.close)
        ended = np.append(records.close.socket[records.close.may_send == 0], hang_ups.before(chunk.end - LATEST_ANSWER))
        over, is_followed = self._streams.feed(self._in_turns(operations), ended, chunk.end)
        on_streams = judged(over, is_followed, hang_ups.times(over.socket), None, self._history)
        self._unread.feed(tables.take(records.arrive, is_on_stream), records.read, gaps)
        never_read = _without_parts_of(self._unread.take_closed(records.close, hang_ups, chunk.end, gaps), on_streams)
        in_frames, missed = self._http2.feed(records, operations, ended, gaps, chunk.end)
        hang_ups.keep_only(
            np.concatenate((self._streams.open.socket, self._unread.arrivals.socket, self._http2.sockets))
        )
        in_datagrams = self._datagrams.feed(
            tables.take(operations, is_datagram), tables.take(records.arrive, ~is_on_stream), chunk.end
        )
        return tables.concat(Exchanges, [on_streams, never_read, in_frames, in_datagrams]), missed

    def still_open(self, now: int) -> Exchanges:
        """As they would count if the trace ended now."""
        latest = self._streams.open
        on_streams = judged(
            latest, np.zeros(len(latest), bool), self._hang_ups.times(latest.socket), now, self._history
        )
        unread = _without_parts_of(self._unread.waiting(self._hang_ups, now), on_streams)
        return tables.concat(
            Exchanges, [on_streams, unread, self._http2.still_open(now), self._datagrams.still_open(now)]
        )
