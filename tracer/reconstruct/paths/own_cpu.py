"""The CPU time that each request used itself, without the work on those ahead of it."""

from dataclasses import replace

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
) -> list[Turns]:
    """When a thread was with each request. `left_at` is when the reader turned away from it."""
    rows, read, sent = np.arange(len(exchanges)), exchanges.read, exchanges.done
    was_read_seen = exchanges.bytes_in > 0  # if not, it is dated at the answer
    reading = Turns(read, np.where(was_read_seen, np.minimum(left_at, sent), read), exchanges.reader, rows)
    earliest = np.where(
        was_read_seen, np.where(exchanges.sender == exchanges.reader, reading.end, read), exchanges.start
    )
    sending = tables.take(Turns(earliest, sent, exchanges.sender, rows), (earliest < sent) & exchanges.is_answered)
    answers = [
        replace(each, start=attention.turned_at(each.tid, each.end).clip(each.start, each.end))
        for each in (sending, inner)
    ]
    return [reading, *answers, _workers(exchanges, walk, attention, hand_offs)]
