"""An exchange on a connection while it is put together, and what it turns out to be."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Message, Transport
from tracer.model.requests import Ending
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import History
from tracer.reconstruct.requests.exchanges import (
    ASKED_AGAIN,
    CERTAIN,
    IGNORED,
    NO_REQUEST,
    PILED_UP,
    SEALED,
    STREAM,
    UNREQUESTED,
    Exchanges,
    Operations,
    transport_of,
    with_tier,
)
from tracer.units import LONGEST_TIME, MS, SECOND

NEVER = LONGEST_TIME
MANY_MESSAGES = 2  # further messages in one read; a single one may be a body after its headers
# A client that hangs up sooner after its message has said goodbye, or has only closed its own direction.
SHORTEST_PATIENCE = 10 * MS
# Bytes. A notice needs no answer: a pong, a replica's acknowledgement, MySQL's closing of a statement.
LONGEST_NOTICE = 127
# A page that is flushed in stages has few pauses. Events have many, and are small or go on for long.
STREAM_IDLE_PAUSES, STREAM_PAUSES = 5, 20
STREAM_PIECE, STREAM_TIME = 1024, 5 * SECOND


@dataclass(frozen=True)
class Fragments(Spans):
    """As in Exchanges, where the names are the same."""

    socket: Column
    listener: Column
    flags: Column  # of all its operations together
    read: Column
    reader: Column
    last_arrival: Column
    first_sent: Column  # NEVER if there is no answer
    sender: Column
    bytes_in: Column
    bytes_out: Column
    ordinal: Column
    overlapped: Column
    is_early: Column  # it arrived before the last answer had left
    is_settled: Column  # its last operation ended a handshake's turn
    pauses: Column  # in the response
    idle_pauses: Column
    last: Column  # the time of its latest operation
    last_bytes: Column  # and that one's size


def _signs(operations: Operations) -> Column:
    signs: Column = operations.flags & (SEALED | CERTAIN)
    if operations.left.any():
        signs |= (operations.left > 0) * ASKED_AGAIN | (operations.left >= MANY_MESSAGES) * PILED_UP
    return signs


def _fragments_of(operations: Operations) -> Fragments:
    is_read, is_settled = operations.is_read > 0, operations.flags & Message.HANDSHAKE > 0
    is_answer, nothing = ~is_read & ~is_settled, np.zeros(len(operations), np.int32)
    return Fragments(
        start=operations.wire,
        end=operations.wire,
        socket=operations.socket,
        listener=operations.listener,
        flags=operations.flags,
        read=operations.ts,
        reader=operations.tid * is_read,
        last_arrival=np.where(is_read, operations.wire, -NEVER),
        first_sent=np.where(is_answer, operations.wire, NEVER),
        sender=operations.tid * is_answer,
        bytes_in=operations.bytes * is_read,
        bytes_out=operations.bytes * is_answer,
        ordinal=nothing,
        overlapped=_signs(operations),
        is_early=np.zeros(len(operations), bool),
        is_settled=is_settled,
        pauses=nothing,
        idle_pauses=nothing,
        last=operations.ts,
        last_bytes=operations.bytes,
    )


def fragments_after(still_open: Fragments, operations: Operations) -> Fragments:
    """Each connection's open exchange and then its operations, in order of socket."""
    if not len(operations):
        return still_open
    order = runs.key_order(np.append(still_open.socket, operations.socket)) - len(still_open)
    places = np.flatnonzero(order < 0)  # the open ones are in order of socket already
    order[places] = 0  # any operation holds the place, since fragments have twice the columns to move
    columns = tables.columns(_fragments_of(tables.take(operations, order)))
    for name, column in tables.columns(still_open).items() if len(places) else ():
        columns[name] = columns[name].copy()
        columns[name][places] = column
    return Fragments(**columns)


def merged(parts: Fragments, begins: Column) -> Fragments:
    first, last = np.flatnonzero(begins), np.flatnonzero(runs.lasts(begins))
    is_pair = len(first) and (last - first <= 1).all()  # as most are, and two gathers are quicker than a reduction

    def over(operation: np.ufunc, column: Column) -> Column:
        if not column.any():
            return column[: len(first)]
        paired: Column = operation(column[first], column[last]) if is_pair else operation.reduceat(column, first)
        return np.where(first == last, column[first], paired) if is_pair and operation is np.add else paired

    return Fragments(
        start=parts.start[first],
        end=parts.end[last],
        socket=parts.socket[first],
        listener=parts.listener[first],
        flags=over(np.bitwise_or, parts.flags),
        read=parts.read[first],
        reader=parts.reader[first],
        last_arrival=over(np.maximum, parts.last_arrival),
        first_sent=over(np.minimum, parts.first_sent),
        sender=parts.sender[last],
        bytes_in=over(np.add, parts.bytes_in),
        bytes_out=over(np.add, parts.bytes_out),
        ordinal=parts.ordinal[first],
        overlapped=over(np.bitwise_or, parts.overlapped),
        is_early=parts.is_early[first] > 0,
        is_settled=parts.is_settled[last] > 0,
        pauses=over(np.add, parts.pauses),
        idle_pauses=over(np.add, parts.idle_pauses),
        last=parts.last[last],
        last_bytes=parts.last_bytes[last],
    )


def _is_stream(each: Fragments, is_finished: Column) -> Column:
    has_pauses = (each.idle_pauses >= STREAM_IDLE_PAUSES) | (each.pauses >= STREAM_PAUSES)
    is_like_events = (each.bytes_out < STREAM_PIECE * (each.pauses + 1)) | (each.length > STREAM_TIME)
    is_stream: Column = has_pauses & is_like_events & ~is_finished
    return is_stream


def _may_be_notice(each: Fragments, is_asked_of: Column, until: Column, history: History) -> Column:
    """A short message in an unknown protocol is taken to await an answer only if its reader has acted on it."""
    may_be: Column = is_asked_of & (each.flags & Message.HTTP == 0) & (each.last_bytes <= LONGEST_NOTICE)
    if may_be.any():
        short = tables.take(each, may_be)
        since_read = Spans(short.last, np.maximum(short.last, until[may_be]))
        may_be[may_be] = ~history.has_acted(since_read, short.reader)
    return may_be


def _without_answer(
    each: Fragments, is_followed: Column, hung_up_at: Column, now: int | None, history: History
) -> Column:
    """What each exchange is, supposing that it got no answer; NO_REQUEST for handshakes and goodbyes."""
    is_http, has_hung_up = each.flags & Message.HTTP > 0, hung_up_at < NEVER
    gave_up = _gave_up(each, is_followed, hung_up_at)
    is_abandoned = gave_up | (has_hung_up & is_http)
    # Nothing tells that a server has closed a Unix socket, so there only HTTP is sure to be waiting still.
    is_waiting = ~has_hung_up & (is_http | (transport_of(each.listener) != Transport.UNIX)) & (now is not None)
    is_settled, until = each.is_settled > 0, np.where(has_hung_up, hung_up_at, now or 0)
    may_be_notice = _may_be_notice(each, (is_abandoned | is_waiting) & ~is_settled, until, history)
    is_goodbye = has_hung_up & ~is_followed & ~is_abandoned
    cases = {
        Ending.ABANDONED: is_settled & gave_up & (each.flags & Message.TOO_LATE > 0),  # during its handshake
        NO_REQUEST: is_settled | (each.is_early > 0) | is_goodbye | is_followed,
        IGNORED: may_be_notice | ~(is_abandoned | is_waiting),
    }
    return np.select(list(cases.values()), list(cases), np.where(is_abandoned, Ending.ABANDONED, Ending.WAITING))


def _gave_up(each: Fragments, is_followed: Column, hung_up_at: Column) -> Column:
    gave_up: Column = (hung_up_at < NEVER) & (hung_up_at - each.last_arrival > SHORTEST_PATIENCE) & ~is_followed
    return gave_up


def judged(each: Fragments, is_followed: Column, hung_up_at: Column, now: int | None, history: History) -> Exchanges:
    """Leaves out what is no request at all. `now` is given for exchanges that are still open then."""
    is_answered, is_http, is_late = each.sender > 0, each.flags & Message.HTTP > 0, each.flags & Message.TOO_LATE > 0
    ending, end = np.where(each.reader > 0, Ending.WHOLE, UNREQUESTED), np.maximum(each.end, each.start)
    if len(rows := np.flatnonzero(each.pauses)):
        # An HTTP client asks again only once it has the whole response.
        ending[rows[_is_stream(tables.take(each, rows), (is_followed & is_http)[rows])]] = STREAM
    last_sent = end
    if is_late.any() or not is_answered.all():
        ending[is_late & _gave_up(each, is_followed, hung_up_at) & (ending == Ending.WHOLE)] = Ending.ABANDONED
        rows = np.flatnonzero(~is_answered)
        ending[rows] = _without_answer(tables.take(each, rows), is_followed[rows], hung_up_at[rows], now, history)
        end = np.where(ending == Ending.WAITING, now or 0, end)
        end = np.where(ending == Ending.ABANDONED, np.maximum(hung_up_at, each.start), end)
        last_sent = np.where(is_answered, last_sent, end)
    read = np.minimum(each.read, last_sent)
    exchanges = Exchanges(
        start=each.start,
        end=end,
        socket=each.socket,
        listener=with_tier(each.listener, each.flags),
        ending=ending,
        is_evident=is_answered | is_http | is_late,
        read=read,
        reader=each.reader,
        last_arrival=each.last_arrival,
        first_sent=each.first_sent.clip(read, last_sent),
        last_sent=last_sent,
        done=np.where(is_answered, each.last, end),
        sender=each.sender,
        is_answered=is_answered,
        bytes_in=each.bytes_in,
        bytes_out=each.bytes_out,
        ordinal=each.ordinal,
        overlapped=each.overlapped,
    )
    return tables.take(exchanges, (ending != NO_REQUEST) & (is_answered | (each.reader > 0)))
