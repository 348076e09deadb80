"""What happens to connections besides reads and sends: data that nobody reads, and clients that hang up."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.journal import at
from tracer.model.records import Arrivals, Closes, Reads
from tracer.model.requests import Ending
from tracer.model.table import Column, Spans, Table
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.paths.history import MEMORY
from tracer.reconstruct.requests.exchanges import Exchanges, listener_of, unread_exchanges, with_tier
from tracer.reconstruct.requests.fragments import NEVER, SHORTEST_PATIENCE


@dataclass(frozen=True)
class _HangUps(Table):
    socket: Column  # in order
    ts: Column


class HangUps:
    def __init__(self) -> None:
        self._known = tables.empty(_HangUps)

    def add(self, closes: Closes) -> None:
        """Only the first on each socket counts."""
        if len(closes):
            every = tables.concat(_HangUps, [self._known, _HangUps(closes.socket, closes.ts)])
            self._known = tables.take(every, np.unique(every.socket, return_index=True)[1])

    def times(self, sockets: Column) -> Column:
        return at(self._known.ts, runs.places_in(self._known.socket, sockets), NEVER)

    def before(self, time: int) -> Column:
        sockets: Column = self._known.socket[self._known.ts < time]
        return sockets

    def keep_only(self, sockets: Column) -> None:
        self._known = tables.take(self._known, np.isin(self._known.socket, sockets))


def latest_on(sockets: Column, values: Column, wanted: Column, otherwise: int) -> Column:
    """The last of the values on each wanted socket."""
    last = runs.last_of_each(sockets)
    return at(values[last], runs.places_in(sockets[last], wanted), otherwise)


def never_read(arrivals: Arrivals, hung_up_at: Column, now: int) -> Exchanges:
    """Each lasts until its client hung up, or until now."""
    has_hung_up = hung_up_at < NEVER
    spans = Spans(arrivals.ts, np.where(has_hung_up, hung_up_at, now))
    ending = np.where(has_hung_up, Ending.ABANDONED, Ending.WAITING)
    return unread_exchanges(spans, arrivals.socket, with_tier(listener_of(arrivals), arrivals.flags), ending)


class Unread:
    """The arrivals on streams that no read has followed."""

    def __init__(self) -> None:
        self.arrivals = tables.empty(Arrivals)  # the latest of each socket, in order of socket
        # Where a process outside the target reads too, as a sibling worker does, unread data may be its to answer.
        self._shared: set[int] = set()

    def _note_taken(self, arrivals: Arrivals, unread: Spans, gaps: Gaps) -> None:
        """This data is gone with no read, and only a gap could hide one of the target's."""
        self._shared.update(np.unique(listener_of(arrivals)[gaps.is_whole(unread)]).tolist())

    def feed(self, arrivals: Arrivals, reads: Reads, gaps: Gaps) -> None:
        if not len(every := tables.concat(Arrivals, [self.arrivals, arrivals])):
            return
        every = tables.take(every, every.ts > latest_on(reads.socket, reads.ts, every.socket, -NEVER))
        every = tables.take(every, runs.key_order(every.socket))
        is_first = runs.firsts(every.socket)
        # An arrival is reported only if the last has been taken. A read of the target's would have shown by now.
        since_last = Spans(runs.previous(every.ts), every.ts)
        was_taken = ~is_first & (since_last.length > SHORTEST_PATIENCE)
        self._note_taken(tables.take(every, was_taken), tables.take(since_last, was_taken), gaps)
        self.arrivals = tables.take(every, runs.lasts(is_first))

    def _exchanges(self, arrivals: Arrivals, hung_up_at: Column, now: int) -> Exchanges:
        exchanges = never_read(arrivals, hung_up_at, now)
        is_goodbye = (hung_up_at < NEVER) & (exchanges.length <= SHORTEST_PATIENCE)
        return tables.take(exchanges, ~is_goodbye & ~np.isin(listener_of(arrivals), list(self._shared)))

    def take_closed(self, closes: Closes, hang_ups: HangUps, now: int, gaps: Gaps) -> Exchanges:
        """Also those that hung up long ago, since not every close is reported."""
        closes = tables.take(closes, closes.may_send == 0)
        if not len(self.arrivals):
            return tables.empty(Exchanges)
        is_closed = np.isin(self.arrivals.socket, np.append(closes.socket, hang_ups.before(now - MEMORY)))
        closed, self.arrivals = tables.take(self.arrivals, is_closed), tables.take(self.arrivals, ~is_closed)
        taken = tables.take(closed, np.isin(closed.socket, closes.socket[closes.has_unread == 0]))
        self._note_taken(taken, Spans(taken.ts, np.full(len(taken), now)), gaps)
        return self._exchanges(closed, hang_ups.times(closed.socket), 0)

    def waiting(self, hang_ups: HangUps, now: int) -> Exchanges:
        return self._exchanges(self.arrivals, hang_ups.times(self.arrivals.socket), now)
