"""Each stream of HTTP/2 is an exchange: from the arrival of its first HEADERS to the response's END_STREAM."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.journal import NO_ROW, Page, ThreadEvents, at
from tracer.model.records import Frame, Frames, Message, Packets, Records
from tracer.model.requests import INNER
from tracer.model.table import Column, Spans, Table
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.paths.history import History, StreamEnds, Touches
from tracer.reconstruct.requests.connections import HangUps, never_read
from tracer.reconstruct.requests.exchanges import Exchanges, Operations, with_tier
from tracer.reconstruct.requests.fragments import NEVER, SHORTEST_PATIENCE
from tracer.reconstruct.requests.http2.numbering import Numbering
from tracer.reconstruct.requests.http2.packets import PacketTimes
from tracer.reconstruct.requests.http2.progress import Progress, judged, merged, progress_of

STREAM_PLACE = 16  # in the 32 bits that stand for a stream where a socket is expected


@dataclass(frozen=True)
class Missed(Table):
    """Streams that are known to have been there, but some of whose frames were not found."""

    ts: Column
    listener: Column
    count: Column


def touches_of_frames(frames: Frames) -> Touches:
    """A thread turns to a stream with its headers, and is done with it at its end."""
    is_read = frames.is_read > 0
    frames = tables.take(frames, np.where(is_read, frames.type == Frame.HEADERS, frames.is_last > 0))
    streams = (frames.socket << STREAM_PLACE ^ frames.stream).astype(np.uint32)
    return Touches(frames.ts, frames.tid, streams, frames.is_read > 0)


def _operation_of(frames: Frames, operations: Operations) -> Column:
    """The row of each frame's read or send, or NO_ROW. A thread makes only one at a time."""
    order = runs.key_order(operations.tid)
    page = Page(ThreadEvents(operations.ts[order], operations.tid[order]))
    rows = at(order, page.before(frames.tid, frames.ts), NO_ROW)
    return np.where(at(operations.ts, rows, -NEVER) == frames.ts, rows, NO_ROW)


class Http2Pairing:
    def __init__(self, history: History, hang_ups: HangUps) -> None:
        self._history, self._hang_ups = history, hang_ups
        self._packets, self._numbering, self._open = PacketTimes(), Numbering(), tables.empty(Progress)

    @property
    def sockets(self) -> Column:
        """On which something may still be awaited."""
        return np.append(self._open.socket, self._packets.sockets)

    def _progress(self, frames: Frames, operations: Operations, gaps: Gaps) -> tuple[Progress, Missed]:
        rows = _operation_of(frames, operations)
        frames, rows = tables.take(frames, rows != NO_ROW), rows[rows != NO_ROW]
        wire, listeners = operations.wire[rows], with_tier(operations.listener[rows], operations.flags[rows])
        # A request begins with its first byte, and has come with its last.
        reads = np.flatnonzero(frames.is_read)
        positions = frames.position + (frames.bytes - 1) * (frames.type == Frame.DATA)
        arrivals = self._packets.arrivals(frames.socket[reads], positions[reads], wire[reads])
        wire[reads] = np.minimum(arrivals, frames.ts[reads])
        is_opening, left_out = self._numbering.openings(frames)
        skips = np.flatnonzero(left_out)
        # A client may also skip numbers by itself.
        skips = skips[(self._numbering.of(frames.socket[skips]).blind_at > -NEVER) | bool(len(gaps.spans))]
        missed = Missed(frames.ts[skips], listeners[skips], left_out[skips])
        return progress_of(frames, wire, listeners, is_opening), missed

    def _without_lost(self, streams: Progress, gaps: Gaps, now: int) -> tuple[Progress, Missed]:
        """Leaves out the late frames of streams that are over, and streams whose start or end may have been lost."""
        connections, is_opened = self._numbering.of(streams.socket), streams.is_opened > 0
        is_late, is_ended = ~is_opened & (streams.number >= connections.first), streams.answered_at < NEVER
        lacks_start = ~is_opened & is_ended & ((connections.blind_at > -NEVER) | bool(len(gaps.spans)))
        was_blind = (connections.blind_at >= streams.read) | ~gaps.is_whole(Spans(streams.start, streams.end.clip(now)))
        lacks_end = is_opened & ~is_ended & (streams.reset_at == NEVER) & was_blind
        lost = tables.take(streams, ~is_late & (lacks_start | lacks_end))
        missed = Missed(lost.read, lost.listener, np.ones(len(lost), np.int64))
        return tables.take(streams, ~is_late & ~lacks_start & ~lacks_end), missed

    def _note_ends(self, since: int) -> None:
        ended = tables.take(self._open, (self._open.done >= since) & (self._open.listener & INNER > 0))
        ends = StreamEnds(ended.done, ended.sender, ended.start, ended.first_sent)
        self._history.stream_ends.add(tables.sorted_by(ends, ends.ts, ends.asked))

    def _never_read(self, packets: Packets, now: int) -> Exchanges:
        """Where a call is still sending, the data may be that one's."""
        packets = tables.take(packets, ~np.isin(packets.socket, self._open.socket[self._open.is_asked == 0]))
        exchanges = never_read(packets, self._hang_ups.times(packets.socket), now)
        return tables.take(exchanges, exchanges.length > SHORTEST_PATIENCE)

    def _judged(self, streams: Progress, now: int) -> Exchanges:
        return judged(streams, self._hang_ups.times(streams.socket), now, self._history)

    def feed(
        self, records: Records, operations: Operations, ended: Column, gaps: Gaps, now: int
    ) -> tuple[Exchanges, Missed]:
        """The streams that are over. `operations` are those of all connections, and `ended` sockets get no more."""
        self._packets.add(records.packet)
        is_framed = operations.flags & Message.FRAMED > 0
        if not is_framed.any() and not len(self.sockets):
            self._numbering.forget(ended)
            return tables.empty(Exchanges), tables.empty(Missed)
        is_unrecognised = ~is_framed & np.isin(operations.socket, operations.socket[is_framed])
        self._numbering.note_blind(
            tables.take(operations, is_unrecognised | (operations.flags & Message.FRAMES_LOST > 0))
        )
        fresh, skipped = self._progress(records.frame, operations, gaps)
        reads = tables.take(operations, operations.is_read > 0)
        self._packets.note_reads(reads, tables.take(records.frame, records.frame.is_read > 0), now)
        self._open, lost = self._without_lost(merged(self._open, fresh, self._history), gaps, now)
        self._note_ends(since=int(fresh.read.min(initial=NEVER)))

        streams, unread = self._open, self._packets.unread_requests()
        abandoned = self._never_read(tables.take(unread, np.isin(unread.socket, ended)), now)
        # What arrived before the answer and is still unread may be a reset.
        is_settled = (streams.answered_at < self._packets.first_unread(streams.socket)) | (streams.reset_at < NEVER)
        is_over = is_settled | np.isin(streams.socket, ended)
        over, self._open = self._judged(tables.take(streams, is_over), now), tables.take(streams, ~is_over)
        self._packets.forget(ended)
        self._numbering.forget(ended)
        return tables.concat(Exchanges, [over, abandoned]), tables.concat(Missed, [skipped, lost])

    def still_open(self, now: int) -> Exchanges:
        if not len(self.sockets):
            return tables.empty(Exchanges)
        waiting = self._never_read(self._packets.unread_requests(), now)
        return tables.concat(Exchanges, [self._judged(self._open, now), waiting])
