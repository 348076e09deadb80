"""Cuts each request into turns, at the moments when it is known to be on a certain thread.

Wake-ups alone lose a request whenever its thread does other work meanwhile. A proxy that is busy when a reply comes is
not woken by it. So the sockets pin the path down wherever they can, and the walk fills in between:

    arrival -- read -- call sent -- reply arrives -- response
       reader    caller     replier, or a peer   sender
"""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.journal import NO_ROW, Page, at
from tracer.model.records import Cause
from tracer.model.requests import DETAIL_BITS
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.attention import Attention
from tracer.reconstruct.paths.history import Calls, HandOffs, History, Touches
from tracer.reconstruct.paths.walk import Turns
from tracer.reconstruct.requests.exchanges import Exchanges
from tracer.units import LONGEST_TIME, MS

ONE_BATCH = 2 * MS  # a proxy passes on all that it has read within this
MOST_CALLS = 200  # in a row; the walk follows any earlier ones by their wake-ups


@dataclass(frozen=True)
class Away(Spans):
    """A request is on no watched thread."""

    request: Column
    reason: Column


@dataclass(frozen=True)
class Itinerary:
    """These do not overlap, and together cover each request from its read to its last send."""

    turns: Turns
    away: Away
    inner: Turns  # whole calls to watched threads, which `turns` has in pieces


class _Splitter:
    def __init__(self, readers: Column, history: History, reach: Spans, touches: Page[Touches]) -> None:
        self._readers, self._touches, self._stream_ends = readers, touches, history.stream_ends.page(reach)
        self.calls, self._responses = history.calls.page(reach), history.responses.page(reach)
        self.turns: list[Turns] = []
        self.away: list[Away] = []
        self.inner: list[Turns] = []

    def _asked(self, turns: Turns, calls: Calls, rows: Column) -> Column:
        """On a shared connection, the last send before a reply may be another call. The tier that replied knows."""
        asked, ends = at(calls.asked, rows, -LONGEST_TIME), self._stream_ends
        if not len(ends):
            return asked
        arrived = at(calls.arrived, rows, 0)
        own = ends.after(at(calls.replier, rows, 0), arrived)
        is_stream = (at(ends.events.first_sent, own, LONGEST_TIME) <= arrived) & (arrived > turns.start)
        return np.where(is_stream, np.maximum(at(ends.events.asked, own, 0), turns.start), asked)

    def _is_batched(self, inner: Turns) -> Column:
        """Marks the calls that were answered together with another stream, whose work their time includes."""
        ends = self._stream_ends
        own = ends.after(inner.tid, inner.end)
        other = np.where((own == NO_ROW) | (own + 1 == len(ends)), NO_ROW, own + 1)
        is_batched: Column = (at(ends.events.tid, other, 0) == inner.tid) & (
            at(ends.events.first_sent, other, LONGEST_TIME) <= inner.end
        )
        return is_batched

    def _split(self, turns: Turns, calls: Calls, rows: Column) -> tuple[Turns, Turns]:
        """Takes each turn's last call out of it. What is left to look into ends in a reply, or in that call."""
        asked = self._asked(turns, calls, rows)
        is_split = (asked >= turns.start) & (at(calls.arrived, rows, 0) <= turns.end)
        self.turns.append(tables.take(turns, ~is_split))
        turns, calls = tables.take(turns, is_split), replace(tables.take(calls, rows[is_split]), asked=asked[is_split])
        self.turns.append(replace(turns, start=calls.arrived))
        reasons, is_watched = Cause.PEER << DETAIL_BITS | calls.peer, calls.replier > 0
        self.away.append(tables.take(Away(calls.asked, calls.arrived, turns.request, reasons), ~is_watched))
        inner = tables.take(Turns(calls.asked, calls.arrived, calls.replier, turns.request), is_watched)
        self.inner.append(replace(inner, start=np.where(self._is_batched(inner), inner.end, inner.start)))
        before = Turns(turns.start, calls.asked, calls.caller, turns.request)
        self.turns.append(tables.take(replace(before, tid=self._readers[before.request]), calls.caller == 0))
        return inner, tables.take(before, calls.caller > 0)

    def before_sends(self, turns: Turns) -> tuple[Turns, Turns]:
        rows = self._responses.after(turns.tid, turns.end)
        rows[at(self._responses.events.since, rows, 0) > turns.end] = NO_ROW
        if not len(self._stream_ends):
            return self._split(turns, self._responses.events, rows)
        # Over HTTP/2, one read from another tier has the replies for several sends, and is linked only to the first.
        read = self.calls.before(turns.tid, turns.end)
        is_shared = (rows == NO_ROW) & (at(self.calls.events.ts, read, 0) > turns.end - ONE_BATCH)
        is_shared &= self._stream_ends.after(at(self.calls.events.replier, read, 0), turns.start) != NO_ROW
        own = self._split(tables.take(turns, ~is_shared), self._responses.events, rows[~is_shared])
        shared = self._split(tables.take(turns, is_shared), self.calls.events, read[is_shared])
        self.inner[-1] = replace(shared[0], start=shared[0].end)  # that work was for the whole batch
        return tables.concat(Turns, [own[0], shared[0]]), tables.concat(Turns, [own[1], shared[1]])

    def before_calls(self, turns: Turns) -> tuple[Turns, Turns]:
        """A call follows from the last reply that its thread read, unless that has led to a response already."""
        rows, touched = self.calls.before(turns.tid, turns.end), self._touches.before(turns.tid, turns.end)
        has_sent = at(self._touches.events.is_read, touched, 1) == 0
        rows[has_sent & (at(self._touches.events.ts, touched, 0) > at(self.calls.events.ts, rows, 0))] = NO_ROW
        return self._split(turns, self.calls.events, rows)


def itinerary(exchanges: Exchanges, reach: Spans, history: History, touches: Page[Touches]) -> Itinerary:
    """`reach` holds each request's calls."""
    whole = Turns(exchanges.read, exchanges.last_sent, exchanges.sender, np.arange(len(exchanges)))
    splitter = _Splitter(exchanges.reader, history, reach, touches)
    if not len(splitter.calls):
        return Itinerary(whole, tables.empty(Away), tables.empty(Turns))
    # A response in pieces may follow from a call at its first piece, and from another at its last.
    rest = tables.take(replace(whole, start=exchanges.first_sent), exchanges.first_sent < whole.end)
    sent, called = tables.concat(Turns, [replace(whole, end=exchanges.first_sent), rest]), tables.empty(Turns)
    for _ in range(MOST_CALLS):
        if not len(sent) and not len(called):
            break
        found = [split(turns) for split, turns in ((splitter.before_sends, sent), (splitter.before_calls, called))]
        sent, called = (tables.concat(Turns, each) for each in zip(*found, strict=True))
    turns = tables.concat(Turns, [*splitter.turns, sent, called])
    return Itinerary(turns, tables.concat(Away, splitter.away), tables.concat(Turns, splitter.inner))


def cut_at_sleeps(turns: Turns, attention: Attention, hand_offs: Page[HandOffs]) -> Turns:
    """A thread that sleeps with a request in hand had it before that sleep too, so there the walk must come back to it.

    Otherwise a moment's wait for a lock would book all that went before to the lock's holder.
    """
    if not len(hand_offs):
        return turns
    since, last = attention.turned_at(turns.tid, turns.end), hand_offs.before(turns.tid, turns.end)
    first = hand_offs.after(turns.tid, np.minimum(since, turns.end))
    # A worker's first sleep after its last answer is its wait for the next request.
    first += (first != NO_ROW) & ~attention.has_read(turns.tid, turns.end)
    first = np.where(first == NO_ROW, NO_ROW, np.maximum(first, hand_offs.after(turns.tid, turns.start)))
    turn, row = runs.expand(first, np.where((first == NO_ROW) | (since >= turns.end), NO_ROW, last + 1))
    times = hand_offs.events.slept_at[row]
    is_inside = times > np.maximum(turns.start, since)[turn]
    turn, times = turn[is_inside], times[is_inside]
    is_first = runs.firsts(turn)
    earlier = replace(
        tables.take(turns, turn), start=np.where(is_first, turns.start[turn], runs.previous(times)), end=times
    )
    start = turns.start.copy()
    start[turn] = times
    return tables.concat(Turns, [replace(turns, start=start), earlier])
