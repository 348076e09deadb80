"""CPU use and run-queue latency for each cgroup and second. A wait counts in the second in which it ends."""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from tracer.arrays import runs
from tracer.arrays.histogram import exact_percentiles
from tracer.model.table import Column
from tracer.model.timeline import SecondsRunqueue
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND


class SecondsUse(NamedTuple):
    """Its descendants' too."""

    cpu: int = 0
    runqueue: SecondsRunqueue = SecondsRunqueue(count=0, p50=None, p99=None)


class SecondTally:
    """No chunk reaches across a whole second."""

    def __init__(self) -> None:
        self._done: dict[int, dict[int, SecondsUse]] = {}  # by second, then group
        self._second = 0
        self._cpu: Counter[int] = Counter()  # these two by the threads' own group
        self._waits: dict[int, list[Column]] = defaultdict(list)
        self._below: dict[int, set[int]] = defaultdict(set)  # of those, the ones in or under each group

    def add(self, step: Step) -> None:
        if step.chunk.start // SECOND > self._second:
            self._finish_second()
        self._second = step.chunk.start // SECOND
        spells, running, waits = step.sched.spells, step.sched.running, step.sched.waits
        cpu, queued = runs.sum_by_runs(running.spell, running.length, len(spells)), waits.length - waits.throttled
        self._cpu.update(runs.totals(spells.group[cpu > 0], cpu[cpu > 0]))
        for group, rows in runs.by_key(spells.group[waits.spell]):
            self._waits[group].append(queued[rows])
        for group in self._cpu.keys() | self._waits.keys():
            for above in step.cgroups.lineage(group):
                self._below[above].add(group)

    def _finish_second(self) -> None:
        @cache  # most ancestors have the same groups under them
        def use_of(groups: frozenset[int]) -> SecondsUse:
            queued = np.concatenate([np.zeros(0, np.int64), *(part for each in groups for part in self._waits[each])])
            found, cpu = exact_percentiles(queued), sum(self._cpu[each] for each in groups)
            return SecondsUse(cpu, SecondsRunqueue(len(queued), found.p50, found.p99))

        for group, below in self._below.items():
            self._done.setdefault(self._second, {})[group] = use_of(frozenset(below))
        for tally in (self._cpu, self._waits, self._below):
            tally.clear()

    def take(self) -> dict[int, dict[int, SecondsUse]]:
        """The seconds since the last call. The latest must be complete."""
        self._finish_second()
        done, self._done = self._done, {}
        return done
