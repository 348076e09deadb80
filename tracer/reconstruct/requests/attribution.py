"""Splits requests into the four parts, by what their serving threads did.

The serving thread is the reader, from the request's arrival. If another thread sends the response, it takes over at
its last wake-up, which is the handover. Time that is none of running, throttled or run-queue is blocked.
"""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.spans import disjoint
from tracer.arrays.track import Track
from tracer.model.requests import Delays, Parts
from tracer.model.sched import NO_GROUP
from tracer.model.table import Column, Spans
from tracer.reconstruct.requests.exchanges import Exchanges
from tracer.reconstruct.requests.history import History

GROUP_BITS = 32


@dataclass(frozen=True)
class _Turns(Spans):
    """A thread's time that counts toward a request."""

    tid: Column
    request: Column


@dataclass(frozen=True)
class Attribution:
    parts: Parts[Column]
    culprit: Column  # the group that held each request longest
    delays: Delays


def _main_culprits(delays: Delays, count: int) -> Column:
    pairs, index = np.unique(delays.request << GROUP_BITS | delays.group, return_inverse=True)
    request, group = pairs >> GROUP_BITS, pairs & (1 << GROUP_BITS) - 1
    longest_first = np.lexsort((-runs.sum_by(index, delays.length), request))
    winners = longest_first[runs.firsts(request[longest_first])]
    culprits = np.full(count, NO_GROUP)
    culprits[request[winners]] = group[winners]
    return culprits


def _less_calls(turns: _Turns, exchanges: Exchanges) -> _Turns:
    """Cuts out the time in which each request was at another service, which leaves a turn before it and one after."""
    call_start, call_end = exchanges.call_start[turns.request], exchanges.call_end[turns.request]
    # A call that was sent before the request was read is some other request's.
    split = np.flatnonzero((call_end > call_start) & (call_start >= exchanges.read[turns.request]))
    if not len(split):
        return turns
    cut_end, rest = turns.end.copy(), tables.take(turns, split)
    cut_end[split] = np.minimum(rest.end, call_start[split])
    after = _Turns(np.maximum(rest.start, call_end[split]), rest.end, rest.tid, rest.request)
    return tables.concat(_Turns, [_Turns(turns.start, cut_end, turns.tid, turns.request), after])


def _delays(track: Track, turns: _Turns) -> Delays:
    found = track.parts(turns, turns.tid)
    return Delays(found.start, found.end, found.group, turns.request[found.span])


def attribute(exchanges: Exchanges, history: History) -> Attribution:
    """Quickest if the exchanges are in order of reader."""
    count, end = len(exchanges), exchanges.end
    handed = np.flatnonzero(exchanges.sender != exchanges.reader)
    senders, read = exchanges.sender[handed], np.minimum(exchanges.read, end)[handed]
    handover = end.copy()
    handover[handed] = history.wakes.last_start(Spans(read, end[handed]), senders)

    readers_turns = _Turns(exchanges.start, handover, exchanges.reader, np.arange(count))
    senders_turns = _Turns(handover[handed], end[handed], senders, handed)
    turns = _less_calls(tables.concat(_Turns, [readers_turns, senders_turns]), exchanges)
    running = runs.sum_by(turns.request, history.running.covered(turns, turns.tid), count)
    waiting = runs.sum_by(turns.request, history.waiting.covered(turns, turns.tid), count)
    own = _delays(history.throttled, turns)
    runqueue = np.maximum(waiting - runs.sum_by(own.request, own.length, count), 0)

    # Until the handover, the request was with the threads that woke the sender, or behind its earlier work.
    awaiting_sender = _less_calls(_Turns(read, handover[handed], senders, handed), exchanges)
    indirect = [_delays(track, awaiting_sender) for track in (history.inherited, history.throttled)]
    delays = tables.concat(Delays, [own, _delays(history.inherited, turns), *indirect])
    delays = disjoint(delays, delays.request)

    # Two threads' times can overlap, so each part gets at most what the ones before it leave.
    latency = exchanges.length
    running = np.minimum(running, latency)
    runqueue = np.minimum(runqueue, latency - running)
    throttled = np.minimum(runs.sum_by(delays.request, delays.length, count), latency - running - runqueue)
    parts = Parts(running, throttled, runqueue, latency - running - throttled - runqueue)
    return Attribution(parts, _main_culprits(delays, count), delays)
