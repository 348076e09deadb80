"""A stream while it is put together from its frames, and what it turns out to be."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Frame, Frames
from tracer.model.requests import STREAM_BITS, STREAM_MASK, Ending
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import History
from tracer.reconstruct.requests.exchanges import NO_REQUEST, STREAM, UNREQUESTED, Exchanges
from tracer.reconstruct.requests.fragments import NEVER, STREAM_IDLE_PAUSES, STREAM_PIECE, STREAM_TIME
from tracer.reconstruct.requests.http2.numbering import key_of
from tracer.reconstruct.requests.streams import NEXT_MESSAGE, PAUSE, SMALL_MESSAGE
from tracer.units import SECOND

LONG_LIVED = SECOND  # a call that has idled for longer between its messages is a streaming one
MANY_MESSAGES = 100  # and so is one that has gone on for that long with so many small ones
BEFORE_TIME_0 = -1


@dataclass(frozen=True)
class Progress(Spans):
    """From its first frame to its latest, as they arrived or left. Other names are as in Exchanges."""

    key: Column  # its socket and its number
    listener: Column
    is_opened: Column  # by a frame that was seen
    is_response_seen: Column  # from its headers on; without that, it may have been streaming for days
    read: Column
    reader: Column
    last_arrival: Column
    is_asked: Column  # the client has sent its last
    first_sent: Column
    answered_at: Column  # when the response's last byte left; this and the next are NEVER until then
    reset_at: Column
    done: Column
    sender: Column
    bytes_in: Column
    bytes_out: Column
    messages: Column  # DATA frames, both ways
    message_bytes: Column
    idle: Column  # the time between small messages that no work and no limit explains
    idle_pauses: Column
    may_pause: Column  # its latest frame is such a message
    tid: Column  # of that frame

    @property
    def socket(self) -> Column:
        sockets: Column = self.key >> STREAM_BITS
        return sockets

    @property
    def number(self) -> Column:
        numbers: Column = self.key & STREAM_MASK
        return numbers


def progress_of(frames: Frames, wire: Column, listener: Column, is_opening: Column) -> Progress:
    """Each frame as a stream of its own. `wire` is when it arrived or left."""
    is_read, is_data, is_reset = frames.is_read > 0, frames.type == Frame.DATA, frames.type == Frame.RESET
    is_last, nothing = (frames.is_last > 0) & ~is_reset, np.zeros(len(frames), np.int64)
    is_answer = ~is_read & is_last
    return Progress(
        start=wire,
        end=wire,
        key=key_of(frames.socket, frames.stream),
        listener=listener,
        is_opened=is_opening,
        is_response_seen=~is_read & ~is_last & (frames.type == Frame.HEADERS),
        read=frames.ts,
        reader=frames.tid,
        last_arrival=np.where(is_read & ~is_reset, wire, -NEVER),
        is_asked=is_read & is_last,
        first_sent=np.where(is_read, NEVER, wire),
        answered_at=np.where(is_answer, wire, NEVER),
        reset_at=np.where(is_reset, wire, NEVER),
        done=frames.ts * is_answer,
        sender=frames.tid * is_answer,
        bytes_in=frames.bytes * is_read,
        bytes_out=frames.bytes * ~is_read,
        messages=is_data.astype(np.int64),
        message_bytes=frames.bytes * is_data,
        idle=nothing,
        idle_pauses=nothing,
        may_pause=is_data & ~is_last & (frames.bytes < SMALL_MESSAGE),
        tid=frames.tid,
    )


def _idle(gaps: Spans, tids: Column, history: History) -> Column:
    idle: Column = gaps.length - np.maximum(history.busy(gaps, tids), history.held(gaps))
    return idle


def _with_pauses(parts: Progress, continues: Column, history: History) -> Progress:
    gaps = Spans(runs.previous(parts.end), parts.start)
    rows = np.flatnonzero(continues & (runs.previous(parts.may_pause) > 0) & (gaps.length > NEXT_MESSAGE))
    idle, idle_pauses = parts.idle.copy(), parts.idle_pauses.copy()
    idle[rows] = _idle(tables.take(gaps, rows), parts.tid[rows - 1], history)
    idle_pauses[rows] = (gaps.length[rows] > PAUSE) & (2 * idle[rows] > gaps.length[rows])
    return replace(parts, idle=idle, idle_pauses=idle_pauses)


def merged(earlier: Progress, frames: Progress, history: History) -> Progress:
    """A row for each stream."""
    if not len(frames):
        return earlier
    parts = tables.concat(Progress, [earlier, frames])
    parts = tables.take(parts, np.argsort(parts.key, kind="stable"))
    is_first = runs.firsts(parts.key)
    parts, first, last = _with_pauses(parts, ~is_first, history), np.flatnonzero(is_first), runs.lasts(is_first)
    ways = {
        np.minimum: ("first_sent", "answered_at", "reset_at"),
        np.maximum: ("end", "last_arrival", "is_asked", "is_response_seen", "done", "sender"),
        np.add: ("bytes_in", "bytes_out", "messages", "message_bytes", "idle", "idle_pauses"),
    }
    reduced = {name: way.reduceat(getattr(parts, name), first) for way, names in ways.items() for name in names}
    return replace(tables.take(parts, first), **reduced, may_pause=parts.may_pause[last], tid=parts.tid[last])


def _is_streaming(each: Progress, until: Column, history: History) -> Column:
    """Whether each is a long-lived call, and not a request that is slow."""
    is_like_events = (each.message_bytes < STREAM_PIECE * each.messages) | (each.length > STREAM_TIME)
    has_pauses = (each.idle_pauses >= STREAM_IDLE_PAUSES) | (each.idle > LONG_LIVED)
    is_endless = (each.messages >= MANY_MESSAGES) & (each.length - history.held(each) > LONG_LIVED)
    is_streaming: Column = is_like_events & (has_pauses | is_endless)
    # A server that has the whole request and has sent no message is only late.
    is_between_messages = (each.may_pause > 0) | (each.is_asked == 0)
    rows = np.flatnonzero(is_between_messages & (each.answered_at == NEVER) & (until - each.end > NEXT_MESSAGE))
    last_gaps = Spans(each.end[rows], until[rows])
    is_streaming[rows] |= each.idle[rows] + _idle(last_gaps, each.tid[rows], history) > LONG_LIVED
    return is_streaming


def judged(each: Progress, hung_up_at: Column, now: int, history: History) -> Exchanges:
    """Any that is neither answered nor given up waits until now."""
    given_up_at, is_answered = np.minimum(each.reset_at, hung_up_at), each.answered_at < NEVER
    end = np.minimum(np.minimum(each.answered_at, given_up_at), now).clip(each.start)
    # After an upgrade from HTTP/1, stream 1 has no opening either.
    is_opened, is_older = each.is_opened > 0, (each.is_response_seen > 0) & (each.number > 1)
    cases = {
        STREAM: _is_streaming(each, end, history) & (is_opened | (each.messages > 0)),
        NO_REQUEST: ~is_opened & ~is_answered,
        UNREQUESTED: ~is_opened & ~is_older,
        Ending.ABANDONED: given_up_at < each.answered_at,
        Ending.WHOLE: is_answered,
    }
    ending = np.select(list(cases.values()), list(cases), Ending.WAITING)
    last_sent = np.where(is_answered, each.answered_at.clip(each.start), end)
    read, nothing = np.minimum(each.read, last_sent), np.zeros(len(each), np.int64)
    exchanges = Exchanges(
        start=np.where(is_opened | (ending < Ending.WHOLE), each.start, BEFORE_TIME_0),
        end=end,
        socket=each.key,
        listener=each.listener,
        ending=ending,
        is_evident=nothing == 0,
        read=read,
        reader=each.reader,
        last_arrival=each.last_arrival,
        first_sent=each.first_sent.clip(read, last_sent),
        last_sent=last_sent,
        done=np.where(is_answered, each.done, end),
        sender=each.sender,
        is_answered=is_answered | (ending == STREAM),
        bytes_in=each.bytes_in * is_opened,
        bytes_out=each.bytes_out,
        ordinal=nothing,
        overlapped=nothing,
    )
    return tables.take(exchanges, ending != NO_REQUEST)
