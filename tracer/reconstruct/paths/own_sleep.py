"""The time that each request slept itself, without the sleeps of those ahead of it."""

from collections.abc import Sequence

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Cause
from tracer.model.requests import DETAIL_BITS, OwnSleeps
from tracer.model.table import Column
from tracer.reconstruct.paths.history import History
from tracer.reconstruct.paths.turns import Away
from tracer.reconstruct.paths.walk import Turns

SHORTEST = 100_000  # ns; a shorter sleep is lost in the error of any replay


def _ended_by(cause: Cause, turns: Turns, history: History) -> Column:
    tracks = (track for reason, track in history.sleeps.items() if reason >> DETAIL_BITS == cause)
    return sum((track.covered(turns, turns.tid) for track in tracks), np.zeros(len(turns), np.int64))


def own_sleeps(owned: Sequence[Turns], away: Away, blocked: Column, history: History) -> OwnSleeps:
    """`owned` is when a thread was with each request, and `blocked` how much of its sleep has a known reason."""
    if not len(rows := np.flatnonzero(blocked >= SHORTEST)):
        return tables.empty(OwnSleeps)
    turns, count = (
        tables.concat(Turns, (tables.take(each, blocked[each.request] >= SHORTEST) for each in owned)),
        len(blocked),
    )
    # An event loop that the next client wakes was waiting for that one.
    asleep = history.idle.covered(turns, turns.tid) - _ended_by(Cause.CLIENT, turns, history)
    on_threads, in_calls = (
        runs.sum_by(turns.request, each, count) for each in (asleep, _ended_by(Cause.PEER, turns, history))
    )
    # A call shows both as time away and, if its thread waits for the reply, as a sleep.
    amount = on_threads - in_calls + np.maximum(in_calls, runs.sum_by(away.request, away.length, count))
    tids, shortest_first = np.zeros(count, np.int64), np.argsort(asleep, kind="stable")
    tids[turns.request[shortest_first]] = turns.tid[shortest_first]
    amount = np.minimum(amount, blocked)[rows]
    return OwnSleeps(rows, amount, tids[rows], np.minimum(on_threads[rows], amount))
