"""What the target served in each chunk: exchanges, sorted into requests and the rest, and measured."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import State
from tracer.model.requests import PORT_MASK, Delays, Requests
from tracer.model.sched import NO_GROUP
from tracer.model.table import UNKNOWN, Column
from tracer.model.trace import Chunk, Selection
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.requests.attribution import attribute
from tracer.reconstruct.requests.exchanges import Exchanges, listener_of
from tracer.reconstruct.requests.history import History
from tracer.reconstruct.requests.multiplexing import Multiplexing
from tracer.reconstruct.requests.sockets import SocketPairing
from tracer.reconstruct.sched.scheduling import Scheduled
from tracer.reconstruct.sched.states import StateTracker
from tracer.reconstruct.watermark import watermark

STREAM_PAUSES = 5  # a page that is flushed in stages has fewer; a server that pushes events has more


@dataclass(frozen=True)
class Served:
    """Only what the selection chooses. A column of listeners has one for each time that the thing happened."""

    requests: Requests  # those of multiplexed listeners too, since that may come out only later
    delays: Delays  # of those
    multiplexed: frozenset[int]  # the listeners that seem to be, so far
    unread: Requests  # on those: from arrival to read
    unanswered: Column  # of listeners
    streams: Column  # of listeners
    traffic: Column  # of listeners, on kernels that may not time it
    dropped: dict[int, int]  # by listener
    unmeasured: int  # requests that reach into a gap, or whose thread's description is missing


class Serving:
    def __init__(self, selection: Selection, states: StateTracker) -> None:
        self._selection, self._states = selection, states
        self._history, self._multiplexing = History(), Multiplexing()
        self._sockets = SocketPairing(self._history)
        self.look_ahead = self._sockets.look_ahead
        self._deferred = tables.empty(Exchanges)

    def _is_selected(self, times: Column, listeners: Column) -> Column:
        """What arrived before time 0 was not seen from its start, so it is never selected."""
        chosen = self._selection
        is_selected: Column = (times >= chosen.start) & (times < chosen.end)
        return is_selected if chosen.port is None else is_selected & (listeners & PORT_MASK == chosen.port)

    def _selected(self, exchanges: Exchanges) -> Exchanges:
        return tables.take(exchanges, self._is_selected(exchanges.start, exchanges.listener))

    def _ready(self, answered: Exchanges, now: int, is_last: bool) -> Exchanges:
        """A reader that handed its request on may still be in a wait, which is known only once it runs again."""
        every, last_events = tables.concat(Exchanges, [self._deferred, answered]), self._states.carried
        rows = np.flatnonzero((every.sender != every.reader) & (every.end > watermark(now)) & (not is_last))
        thread = runs.places_in(last_events.tid, every.reader[rows])
        rows, thread = rows[thread >= 0], thread[thread >= 0]
        must_wait = np.zeros(len(every), bool)
        must_wait[rows] = (last_events.state[thread] != State.RUNNING) & (last_events.ts[thread] < every.end[rows])
        self._deferred = tables.take(every, must_wait)
        return tables.take(every, ~must_wait)

    def _measured(self, exchanges: Exchanges) -> tuple[Requests, Delays]:
        if not len(exchanges):
            return tables.empty(Requests), tables.empty(Delays)
        exchanges = tables.take(exchanges, runs.key_order(exchanges.reader))
        exchanges = replace(exchanges, end=np.maximum(exchanges.end, exchanges.start))
        found, (tid, group) = attribute(exchanges, self._history), self._states.identify(exchanges.reader)
        was_read_seen = exchanges.bytes_in > 0
        requests = Requests(
            start=exchanges.start,
            end=exchanges.end,
            **found.parts.named(),
            culprit=found.culprit,
            own_cpu=np.minimum(exchanges.own_cpu, found.parts.running),
            unread=np.where(was_read_seen, np.minimum(exchanges.read, exchanges.end) - exchanges.start, UNKNOWN),
            listener=exchanges.listener,
            reader=exchanges.reader,
            sender=exchanges.sender,
            tid=tid,
            group=group,
            bytes_in=np.where(was_read_seen, exchanges.bytes_in, UNKNOWN),
            bytes_out=exchanges.bytes_out,
            label=np.full(len(exchanges), UNKNOWN),
        )
        return requests, found.delays

    def _unread(self, exchanges: Exchanges) -> Requests:
        if not self._multiplexing.listeners:
            return tables.empty(Requests)
        is_wanted = np.isin(exchanges.listener, list(self._multiplexing.listeners)) & (exchanges.bytes_in > 0)
        own = tables.take(exchanges, is_wanted)
        until_read = replace(own, end=own.read, sender=own.reader, own_cpu=np.full(len(own), UNKNOWN))
        return self._measured(until_read)[0]

    def _is_measurable(self, exchanges: Exchanges, scheduled: Scheduled, gaps: Gaps) -> Column:
        is_measurable = gaps.is_whole(exchanges)
        if len(gaps.spans) or (scheduled.spells.group == NO_GROUP).any():
            for tids in (exchanges.reader, exchanges.sender):
                is_measurable &= self._states.identify(tids)[1] != NO_GROUP
        return is_measurable

    def feed(self, chunk: Chunk, scheduled: Scheduled, gaps: Gaps, is_last: bool) -> Served:
        self._history.add(scheduled.running, scheduled.waits, scheduled.stalls, chunk.end)
        over = self._selected(self._sockets.feed(chunk, is_last))
        answered = self._ready(tables.take(over, over.sender > 0), chunk.end, is_last)
        is_stream, is_measurable = answered.pauses >= STREAM_PAUSES, self._is_measurable(answered, scheduled, gaps)
        exchanges = tables.take(answered, is_measurable & ~is_stream)
        self._multiplexing.add(exchanges)
        requests, delays = self._measured(exchanges)
        drops, traffic = chunk.records.drops, chunk.records.traffic
        drops = tables.take(drops, self._is_selected(drops.ts, listener_of(drops)))
        traffic = tables.take(traffic, self._is_selected(traffic.ts, listener_of(traffic)))
        return Served(
            requests=requests,
            delays=delays,
            multiplexed=self._multiplexing.listeners,
            unread=self._unread(exchanges),
            unanswered=over.listener[(over.sender == 0) & gaps.is_whole(over)],
            streams=answered.listener[is_measurable & is_stream],
            traffic=listener_of(traffic),
            dropped=runs.totals(listener_of(drops), drops.count) if len(drops) else {},
            unmeasured=int(np.count_nonzero(~is_measurable)),
        )

    def provisional(self, now: int, gaps: Gaps) -> Requests:
        """Answered, but not yet known to be over: for a view that cannot wait."""
        exchanges = tables.concat(Exchanges, [self._deferred, self._selected(self._sockets.provisional(now))])
        return self._measured(gaps.only_whole(tables.take(exchanges, exchanges.pauses < STREAM_PAUSES)))[0]
