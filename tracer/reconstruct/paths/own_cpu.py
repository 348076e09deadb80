"""The CPU time that each request used itself, without the work on those ahead of it."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import tables
from tracer.arrays.journal import Page, ThreadEvents, at
from tracer.arrays.spans import cut_to
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.attention import Attention
from tracer.reconstruct.paths.history import HandOffs
from tracer.reconstruct.paths.walk import Turns, Walk
from tracer.reconstruct.requests.exchanges import Exchanges

WORKERS = 2  # how many hand-offs before the last to look at for threads that only do the work


@dataclass(frozen=True)
class Owned(Turns):
    sharers: Column  # how many requests the thread was with meanwhile


def _workers(exchanges: Exchanges, walk: Walk, attention: Attention, hand_offs: HandOffs) -> Turns:
    """A thread that touches no socket is with a request from its last hand-off until it hands this one on."""
    stays = walk.earlier_stays(WORKERS)
    stays = tables.take(stays, stays.end > exchanges.read[stays.request])
    stays = tables.take(stays, ~attention.touches_sockets(stays.tid))
    if not len(stays):
        return stays
    by_waker = Page(tables.sorted_by(ThreadEvents(hand_offs.ts, hand_offs.waker), hand_offs.ts))
    free_since = at(by_waker.events.ts, by_waker.before(stays.tid, stays.end - 1), 0)
    return cut_to(stays, Spans(np.maximum(free_since, exchanges.read[stays.request]), stays.end))


def own_turns(
    exchanges: Exchanges, left_at: Column, inner: Turns, walk: Walk, attention: Attention, hand_offs: HandOffs
) -> list[Owned]:
    """When a thread was with each request. `left_at` is when the reader turned away from it."""
    rows, read, sent = np.arange(len(exchanges)), exchanges.read, exchanges.done
    was_read_seen = exchanges.bytes_in > 0  # if not, it is dated at the answer
    reading = Turns(read, np.where(was_read_seen, np.minimum(left_at, sent), read), exchanges.reader, rows)
    earliest = np.where(
        was_read_seen, np.where(exchanges.sender == exchanges.reader, reading.end, read), exchanges.start
    )
    sending = tables.take(Turns(earliest, sent, exchanges.sender, rows), (earliest < sent) & exchanges.is_answered)
    sending = replace(sending, start=attention.turned_at(sending.tid, sending.end).clip(sending.start, sending.end))
    # The reads of an inner tier are not known to be this request's, so what follows the last goes to the next reply.
    replying = attention.next_touch(inner.tid, inner.end)
    since = np.minimum(attention.turned_at(inner.tid, inner.end), replying.start)
    inner = replace(inner, start=since.clip(inner.start, inner.end))
    workers = _workers(exchanges, walk, attention, hand_offs)
    touched = (reading, reading.start), (sending, sending.end), (inner, replying.end)
    return [
        *(Owned(**vars(turns), sharers=attention.sharers(turns.tid, times)) for turns, times in touched),
        Owned(**vars(workers), sharers=np.ones(len(workers), np.int64)),
    ]
