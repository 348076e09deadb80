"""Who, outside the target, held the CPU while it queued."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import disjoint
from tracer.measure.ranking import Who, trim
from tracer.model.records import Role
from tracer.model.sched import Legs, Stalls
from tracer.model.table import Column, GroupSpans
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND, US

MEMORY = 2 * SECOND  # as HOLDER_MEMORY in the probes: how far back a wait's holders are reported
SHORTEST_WAIT = 100 * US  # as NOTABLE_WAIT: the probes name no holder for less
LONGEST_TURN = 60 * SECOND  # the first holder on each CPU seems to date from boot
TID_BITS = 22


@dataclass(frozen=True)
class Neighbours:
    delays: Counter[Who]
    real_time: frozenset[Who]  # those among them that no weight holds back


@dataclass(frozen=True)
class _Turns(GroupSpans):
    """A thread outside the target has a CPU."""

    cpu: Column
    tid: Column
    is_real_time: Column


def _turns_in(step: Step) -> _Turns:
    held, spells = step.chunk.records.holder, step.sched.spells
    start = held.ts - np.minimum(held.length, LONGEST_TURN)
    turns = [_Turns(start, held.ts, held.group, held.cpu, held.tid, held.is_real_time)]
    if (is_sharer := spells.role == Role.SHARER).any():
        ran = tables.take(step.sched.running, is_sharer[step.sched.running.spell])
        turns.append(_Turns(ran.start, ran.end, spells.group[ran.spell], ran.cpu, ran.tid, spells.is_exempt[ran.spell]))
    every = tables.concat(_Turns, turns)
    return disjoint(every, every.cpu)


def _overlap(turns: Intervals, waits: Legs | Stalls) -> Column:
    """For each turn, how much waiting on its CPU it saw."""
    found = turns.overlaps(waits, waits.cpu)
    return runs.sum_by(found.row, found.length, len(turns))


class NeighbourTally:
    def __init__(self) -> None:
        self._delays: Counter[Who] = Counter()
        self._real_time: set[Who] = set()
        self._recent: list[tuple[_Turns, Intervals, dict[int, str]]] = []

    def add(self, step: Step) -> None:
        self._recent = [each for each in self._recent if each[1].last > step.chunk.start - MEMORY]
        if len(fresh := _turns_in(step)):
            self._recent.append((fresh, Intervals(fresh, fresh.cpu), step.names))
        if not self._recent:
            return
        is_target = step.sched.spells.role == Role.TARGET
        queued, stalls = tables.take(step.sched.legs, step.sched.legs.length >= SHORTEST_WAIT), step.sched.stalls
        queued, stalls = tables.take(queued, is_target[queued.spell]), tables.take(stalls, is_target[stalls.spell])
        for turns, intervals, names in self._recent if len(queued) else ():
            # While it was throttled, the CPU was not the target's to have.
            delays = _overlap(intervals, queued) - _overlap(intervals, stalls)
            guilty, delays = tables.take(turns, delays > 0), delays[delays > 0]
            keys = guilty.group << TID_BITS | guilty.tid
            real_time = set(keys[guilty.is_real_time > 0].tolist())
            for key, delay in runs.totals(keys, delays).items():
                who = names[key & (1 << TID_BITS) - 1], key >> TID_BITS
                self._delays[who] += delay
                if key in real_time:
                    self._real_time.add(who)
        trim(self._delays)
        self._real_time = {who for who in self._real_time if who in self._delays}

    def result(self) -> Neighbours:
        return Neighbours(self._delays.copy(), frozenset(self._real_time))
