"""Turns exchanges into requests, each with the parts of its path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.requests import Amounts, Breakdown, Delays, Ending, OwnSleeps, Requests, Segments, TimerSigns
from tracer.model.table import UNKNOWN, Column
from tracer.reconstruct.paths.attribution import attribute
from tracer.reconstruct.paths.history import History
from tracer.reconstruct.paths.segments import segments_of
from tracer.reconstruct.requests.exchanges import Exchanges
from tracer.reconstruct.requests.stand_ins import StandIns
from tracer.reconstruct.sched.states import StateTracker


@dataclass(frozen=True)
class Measured:
    requests: Requests  # of every listener, since which of them count comes out only at the end
    breakdown: Breakdown
    own_sleeps: OwnSleeps
    is_evident: Column  # as in Exchanges
    signs: TimerSigns
    paths_of: Callable[[Column], Segments]  # for some of their rows; to be called before the next step is made


NONE_MEASURED = Measured(
    requests=tables.empty(Requests),
    breakdown=Breakdown(tables.empty(Delays), tables.empty(Amounts), tables.empty(Amounts)),
    own_sleeps=tables.empty(OwnSleeps),
    is_evident=np.zeros(0, bool),
    signs=TimerSigns(),
    paths_of=lambda rows: tables.empty(Segments),
)


def measured(exchanges: Exchanges, history: History, stand_ins: StandIns, states: StateTracker) -> Measured:
    if not len(exchanges):
        return NONE_MEASURED
    by_time = np.argsort(exchanges.read)
    exchanges = tables.take(exchanges, by_time[runs.key_order(exchanges.reader[by_time])])
    was_read, was_read_seen = exchanges.reader > 0, exchanges.bytes_in > 0
    exchanges = stand_ins.filled_in(exchanges)
    found = attribute(exchanges, history, lambda tids: states.identify(tids)[1])
    tid, group = states.identify(exchanges.reader)
    unread = np.minimum(exchanges.read, exchanges.end) - exchanges.start
    # The work on an abandoned request may go on after its end.
    most_cpu = np.where(exchanges.ending == Ending.ABANDONED, found.own_cpu, found.parts.running)
    requests = Requests(
        start=exchanges.start,
        end=exchanges.end,
        **found.parts.named(),
        culprit=found.culprit,
        doubtful=found.doubtful,
        own_cpu=np.minimum(found.own_cpu, most_cpu),
        ending=exchanges.ending,
        socket=exchanges.socket,
        unread=np.where(was_read_seen | ~was_read, unread, UNKNOWN),
        listener=exchanges.listener,
        reader=exchanges.reader,
        sender=exchanges.sender,
        tid=np.where(was_read, tid, UNKNOWN),
        group=group,
        bytes_in=np.where(was_read_seen, exchanges.bytes_in, UNKNOWN),
        bytes_out=exchanges.bytes_out,
        label=np.full(len(exchanges), UNKNOWN),
    )
    paths_of = partial(segments_of, found.paths, history=history, identify=states.identify)
    return Measured(requests, found.breakdown, found.own_sleeps, exchanges.is_evident, found.signs, paths_of)
