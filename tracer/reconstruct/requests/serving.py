"""What the target served in each chunk: exchanges, sorted into requests and the rest, and measured."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Records
from tracer.model.requests import PORT_MASK, Ending, Party, TimerSigns
from tracer.model.sched import NO_GROUP
from tracer.model.table import Column, Spans
from tracer.model.trace import Chunk, Header, Selection
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.paths import timers
from tracer.reconstruct.paths.calls import CallLinker, calls_of
from tracer.reconstruct.paths.history import MEMORY, History
from tracer.reconstruct.paths.parties import PartyTracker
from tracer.reconstruct.requests.exchanges import STREAM, UNREQUESTED, Exchanges, listener_of
from tracer.reconstruct.requests.http2.pairing import Missed
from tracer.reconstruct.requests.measuring import NONE_MEASURED, Measured, measured
from tracer.reconstruct.requests.multiplexing import Multiplexing
from tracer.reconstruct.requests.sockets import SocketPairing, operations_of, touches_of, without_dead_sockets
from tracer.reconstruct.requests.stand_ins import StandIns
from tracer.reconstruct.sched.scheduling import Scheduled
from tracer.reconstruct.sched.states import StateTracker

BUSY_CHUNK = 20_000  # waits; a history of so many is kept only once data has arrived for the target


@dataclass(frozen=True)
class Served(Measured):
    """Only what the selection chooses. A column of listeners has one for each time that the thing happened."""

    multiplexed: frozenset[int]  # the listeners that seem to be, so far
    sealed: frozenset[int]  # and those that may be; only in the last step
    unread: Measured  # on the former: from arrival to read
    unanswered: Column  # of listeners
    streams: Column  # of listeners
    unrequested: Column  # of listeners
    traffic: Column  # of listeners, on kernels that may not time it
    dropped: dict[int, int]  # by listener
    missed: dict[int, int]  # the same
    unmeasured: int  # requests that reach into a gap, or whose thread's description is missing
    background: TimerSigns  # of some time that is now well past
    parties: dict[int, Party]  # that the chunk names, by reason


def _from_time_0(exchanges: Exchanges) -> Exchanges:
    """Nothing is known of the time before, so what arrived then gets a lower bound."""
    if not len(exchanges) or exchanges.start.min() >= 0:
        return exchanges
    exchanges = tables.take(exchanges, exchanges.end > 0)
    ending = np.where((exchanges.start < 0) & (exchanges.ending == Ending.WHOLE), Ending.OLDER, exchanges.ending)
    times = ("start", "read", "last_arrival", "first_sent", "last_sent")
    return replace(exchanges, ending=ending, **{name: getattr(exchanges, name).clip(0) for name in times})


class Serving:
    def __init__(self, header: Header, selection: Selection, states: StateTracker) -> None:
        self._sees_arrivals = "open_files" in header.hooks  # from the start, on every port
        self._selection, self._states = selection, states
        self._history, self._multiplexing, self._parties = History(), Multiplexing(), PartyTracker()
        self._sockets, self._stand_ins = SocketPairing(self._history), StandIns(self._history)
        self._calls = CallLinker()
        self._background = timers.Background(self._history, selection.start)
        self._has_sockets = False

    def look_ahead(self, records: Records) -> None:
        self._calls.look_ahead(records)
        self._has_sockets |= bool(len(records.arrive) or len(records.read))

    def _is_selected(self, times: Column, listeners: Column) -> Column:
        chosen = self._selection
        is_selected: Column = (times >= chosen.start) & (times < chosen.end)
        return is_selected if chosen.port is None else is_selected & (listeners & PORT_MASK == chosen.port)

    def _selected(self, exchanges: Exchanges) -> Exchanges:
        exchanges = _from_time_0(exchanges)
        return tables.take(exchanges, self._is_selected(exchanges.start, exchanges.listener))

    def _measured(self, exchanges: Exchanges) -> Measured:
        return measured(exchanges, self._history, self._stand_ins, self._states)

    def _unread(self, exchanges: Exchanges) -> Measured:
        if not self._multiplexing.listeners:
            return NONE_MEASURED
        is_wanted = np.isin(exchanges.listener, list(self._multiplexing.listeners)) & (exchanges.bytes_in > 0)
        own = tables.take(exchanges, is_wanted & (exchanges.ending == Ending.WHOLE))
        until_read = dict.fromkeys(("end", "first_sent", "last_sent", "done"), own.read)
        return self._measured(replace(own, sender=own.reader, **until_read))

    def _is_measurable(self, exchanges: Exchanges, scheduled: Scheduled, gaps: Gaps) -> Column:
        is_measurable = gaps.is_whole(exchanges)
        if len(gaps.spans) or (scheduled.spells.group == NO_GROUP).any():
            for tids in (exchanges.reader, exchanges.sender):
                is_measurable &= self._states.identify(tids)[1] != NO_GROUP
        return is_measurable

    def _remember_calls(self, records: Records, now: int) -> None:
        calls = calls_of(records.call)
        self._history.calls.add(calls)
        self._history.responses.add(self._calls.link(records.send, calls, now))

    def _pair(self, chunk: Chunk, scheduled: Scheduled, gaps: Gaps, is_last: bool) -> tuple[Exchanges, Missed]:
        chunk = replace(chunk, records=without_dead_sockets(chunk.records))
        operations = operations_of(chunk.records)
        self._history.touches.add(touches_of(operations, chunk.records.frame))
        if self._has_sockets:
            self._stand_ins.add(operations, scheduled)
        over, missed = self._sockets.feed(chunk, operations, gaps)
        return tables.concat(Exchanges, [over, self._sockets.still_open(chunk.end)]) if is_last else over, missed

    def _background_signs(self, over: Exchanges, now: int, is_last: bool) -> TimerSigns:
        self._background.add(Spans(over.start, over.done))
        if not is_last and not self._background.is_due(now):
            return TimerSigns()
        still_open, until = self._sockets.still_open(now), now if is_last else now - timers.LAG
        in_hand = Spans(still_open.start, still_open.done)
        return self._background.take(min(until, self._selection.end), in_hand, self._stand_ins.serving)

    def feed(self, chunk: Chunk, scheduled: Scheduled, gaps: Gaps, is_last: bool) -> Served:
        parties = self._parties.feed(chunk.records)
        if self._has_sockets or not self._sees_arrivals or len(scheduled.waits) < BUSY_CHUNK:
            self._history.add(scheduled, self._parties.outsiders, chunk.end)
        self._history.forget(chunk.end - MEMORY)
        self._remember_calls(chunk.records, chunk.end)
        every, missed = self._pair(chunk, scheduled, gaps, is_last)
        over = self._selected(every)
        is_measurable, is_timed = self._is_measurable(over, scheduled, gaps), over.ending >= Ending.WHOLE
        exchanges = tables.take(over, is_measurable & is_timed)
        self._multiplexing.add(tables.take(exchanges, exchanges.is_answered > 0))
        drops, traffic = chunk.records.drops, chunk.records.traffic
        drops = tables.take(drops, self._is_selected(drops.ts, listener_of(drops)))
        traffic = tables.take(traffic, self._is_selected(traffic.ts, listener_of(traffic)))
        missed = tables.take(missed, self._is_selected(missed.ts, missed.listener))
        return Served(
            **vars(self._measured(exchanges)),
            multiplexed=self._multiplexing.listeners,
            sealed=self._multiplexing.sealed if is_last else frozenset(),
            unread=self._unread(exchanges),
            unanswered=over.listener[(over.is_answered == 0) & is_measurable],
            streams=over.listener[is_measurable & (over.ending == STREAM)],
            unrequested=over.listener[is_measurable & (over.ending == UNREQUESTED)],
            traffic=listener_of(traffic),
            dropped=runs.totals(listener_of(drops), drops.count) if len(drops) else {},
            missed=runs.totals(missed.listener, missed.count) if len(missed) else {},
            unmeasured=int(np.count_nonzero(~is_measurable & is_timed)),
            background=self._background_signs(every, chunk.end, is_last),
            parties=parties,
        )

    def provisional(self, now: int, gaps: Gaps) -> Measured:
        """Those that are not yet known to be over, as they stand: for a view that cannot wait."""
        exchanges = self._selected(self._sockets.still_open(now))
        return self._measured(gaps.only_whole(tables.take(exchanges, exchanges.ending >= Ending.WHOLE)))
