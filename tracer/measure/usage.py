"""Totals for each cgroup, and for the target as a whole."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.histogram import Cells, GroupHistograms, bucket_of, cells_of, compacted, rank_of
from tracer.measure.threads import SpellTimes
from tracer.model.records import Role
from tracer.model.requests import Parts
from tracer.model.sched import NO_GROUP
from tracer.model.summary import RunqueueFigures
from tracer.model.table import Column
from tracer.reconstruct.cgroups import CgroupTree
from tracer.reconstruct.reconstruction import Step

NO_WAITS = RunqueueFigures(count=0, sum=0, p50=None, p99=None, max=None)


@dataclass(frozen=True)
class Usage:
    """The first three include each group's descendants."""

    cpu: Counter[int]
    exempt_cpu: Counter[int]  # the part of that for which no limit is charged
    runqueue: dict[int, RunqueueFigures]  # of the groups that had any waits
    throttled: Counter[int]  # by the group's own limit
    target: Parts[int]  # its threads' runnable time, so none is blocked
    target_held_by: Counter[int]
    undescribed: int  # runnable time of threads whose descriptions are missing, which counts nowhere else
    switches: int


def _with_ancestors(own: Counter[int], cgroups: CgroupTree) -> Counter[int]:
    total: Counter[int] = Counter()
    for group, amount in own.items():
        for each in cgroups.lineage(group):
            total[each] += amount
    return total


def _runqueue_figures(own: Cells, longest: dict[int, int], cgroups: CgroupTree) -> dict[int, RunqueueFigures]:
    """All groups' histograms lie end to end, so one running count finds a rank in any of them."""
    copies = [Cells(level, own.bucket, own.count, own.sum) for level in cgroups.levels(own.group)]
    cells = compacted(tables.concat(Cells, copies))
    if not len(cells):
        return {}
    first = np.flatnonzero(runs.firsts(cells.group))
    counts, through = np.add.reduceat(cells.count, first), np.cumsum(cells.count)

    def percentile(percent: int) -> Column:
        row = np.searchsorted(through, through[first] - cells.count[first] + rank_of(counts, percent))
        means: Column = np.round(cells.sum[row] / cells.count[row]).astype(np.int64)
        return means

    most: dict[int, int] = {}
    for group, length in longest.items():
        most |= {each: max(most.get(each, 0), length) for each in cgroups.lineage(group)}
    rows = tables.rows(cells.group[first], counts, np.add.reduceat(cells.sum, first), percentile(50), percentile(99))
    return {group: RunqueueFigures(count, total, p50, p99, most.get(group)) for group, count, total, p50, p99 in rows}


class UsageTally:
    def __init__(self) -> None:
        self._cpu: Counter[int] = Counter()
        self._exempt_cpu: Counter[int] = Counter()
        self._throttled: Counter[int] = Counter()
        self._held_by: Counter[int] = Counter()
        self._waits = GroupHistograms()
        self._longest_wait: dict[int, int] = {}
        self._target = np.zeros(3, np.int64)  # running, throttled and runqueue
        self._undescribed = self._switches = 0

    def add(self, step: Step, times: SpellTimes) -> None:
        spells, stalls, throttles = step.sched.spells, step.sched.stalls, step.sched.throttles
        is_described, every = spells.group != NO_GROUP, np.array([times.running, times.throttled, times.runqueue])
        is_target = is_described & (spells.role == Role.TARGET)
        self._target += every[:, is_target].sum(axis=1)
        self._undescribed += int(every[:, ~is_described].sum())
        for total, is_counted in ((self._cpu, is_described), (self._exempt_cpu, spells.is_exempt)):
            if len(rows := np.flatnonzero(is_counted & (times.running > 0))):
                total.update(runs.totals(spells.group[rows], times.running[rows]))
        if len(stalls):
            self._held_by.update(runs.totals(stalls.group, stalls.length * is_target[stalls.spell]))
        if len(throttles):
            self._throttled.update(runs.totals(throttles.group, throttles.length))
        switches = step.chunk.records.switch
        chosen = slice(*np.searchsorted(switches.ts, [step.start, step.end]))
        self._switches += int(np.count_nonzero((switches.prev[chosen] > 0) | (switches.state[chosen] == 0)))
        if len(step.sched.waits):
            self._add_waits(step)

    def _add_waits(self, step: Step) -> None:
        waits = step.sched.waits
        queued, starts = waits.length - waits.throttled, np.flatnonzero(runs.firsts(waits.spell))
        groups, place_of_run = np.unique(step.sched.spells.group[waits.spell[starts]], return_inverse=True)
        places = np.repeat(place_of_run, np.diff(starts, append=len(waits)))
        self._waits.add(cells_of(groups, places, bucket_of(queued), queued))
        longest = np.zeros(len(groups), np.int64)
        np.maximum.at(longest, place_of_run, np.maximum.reduceat(queued, starts))
        for group, length in tables.rows(groups, longest):
            self._longest_wait[group] = max(self._longest_wait.get(group, 0), length)

    def result(self, cgroups: CgroupTree) -> Usage:
        running, throttled, runqueue = self._target.tolist()
        return Usage(
            cpu=_with_ancestors(self._cpu, cgroups),
            exempt_cpu=_with_ancestors(self._exempt_cpu, cgroups),
            runqueue=_runqueue_figures(self._waits.cells(), self._longest_wait, cgroups),
            throttled=self._throttled.copy(),
            target=Parts(running, throttled, runqueue, 0),
            target_held_by=self._held_by.copy(),
            undescribed=self._undescribed,
            switches=self._switches,
        )
