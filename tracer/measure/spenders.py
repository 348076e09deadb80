"""Who used the quota in the periods that throttled."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import union_by_group
from tracer.measure.ranking import Who, trim
from tracer.model.limits import LONGEST_PERIOD
from tracer.model.records import Role
from tracer.model.sched import NO_GROUP, Spells, ThreadSpans
from tracer.model.table import Column, GroupSpans, Spans
from tracer.reconstruct.cgroups import CgroupTree
from tracer.reconstruct.reconstruction import Step

# In periods. Under BCC each throttled CPU reports the refill, so closer ones are the same.
SAME_REFILL = 0.5


@dataclass
class Spending:
    """In the throttled periods of one group."""

    by_name: Counter[Who] = field(default_factory=Counter)
    by_others: Counter[str] = field(default_factory=Counter)  # those outside the target
    target_cpu: int = 0
    target_busy: int = 0  # time in which any of the target's threads ran
    throttled_periods: int = 0

    @property
    def parallelism(self) -> float:
        """How many of the target's threads ran at once."""
        return self.target_cpu / max(self.target_busy, 1)


class SpenderTally:
    def __init__(self, name_of: Callable[[int], str]) -> None:
        self._name_of = name_of  # by serial number
        self._groups: dict[int, Spending] = defaultdict(Spending)
        self._last_refills: dict[int, int] = {}  # of each group, among those that ended a throttle
        self._recent: list[tuple[int, Spells, ThreadSpans]] = []  # each chunk's end, and who ran in it

    def add(self, step: Step) -> None:
        self._recent = [each for each in self._recent if each[0] > step.chunk.start - LONGEST_PERIOD]
        self._recent.append((step.chunk.end, step.sched.spells, step.sched.running))
        if len(periods := self._throttled_periods(step)):
            periods = tables.sorted_by(periods, periods.group, periods.start)
            for end, spells, running in self._recent:
                if end > periods.start.min():
                    self._charge(step.cgroups, periods, spells, running)

    def _throttled_periods(self, step: Step) -> GroupSpans:
        refills, found = step.chunk.records.period, []
        refills = tables.take(refills, (refills.throttled > 0) & (refills.ts >= step.start) & (refills.ts <= step.end))
        for time, group in tables.rows(refills.ts, refills.group):
            period = step.cgroups.limits_at(group, time).period
            last = self._last_refills.get(group, -LONGEST_PERIOD)
            if time - last > SAME_REFILL * period:
                self._last_refills[group] = time
                self._groups[group].throttled_periods += 1
                found.append((time - min(period, time - last), time, group))
        return tables.from_rows(GroupSpans, found)

    def _charge(self, cgroups: CgroupTree, periods: GroupSpans, spells: Spells, running: ThreadSpans) -> None:
        groups, keys = np.unique(periods.group, return_inverse=True)
        throttled = Intervals(periods, keys)
        is_near = (running.end > throttled.first) & (running.start < throttled.last)
        start, end, spell = running.start[is_near], running.end[is_near], running.spell[is_near]
        of_target = []
        for limiting in cgroups.levels(spells.group, among=set(groups.tolist())):
            limiting = np.where(spells.is_exempt, NO_GROUP, limiting)
            key = runs.places_in(groups, limiting)[spell]
            spent = throttled.covered(Spans(start, end), np.maximum(key, 0)) * (key >= 0)
            self._book(limiting, spells, runs.sum_by_runs(spell, spent, len(spells)))
            is_own = (spent > 0) & (spells.role == Role.TARGET)[spell]
            of_target.append(GroupSpans(start[is_own], end[is_own], key[is_own]))
        busy, _ = union_by_group(tables.concat(GroupSpans, of_target))
        for key_of_group, time in runs.totals(busy.group, throttled.covered(busy, busy.group)).items():
            self._groups[int(groups[key_of_group])].target_busy += time

    def _book(self, limiting: Column, spells: Spells, cpu: Column) -> None:
        rows = np.flatnonzero(cpu)
        for group, serial, own_group, role, time in tables.rows(
            limiting[rows], spells.serial[rows], spells.group[rows], spells.role[rows], cpu[rows]
        ):
            spending, name = self._groups[group], self._name_of(serial)
            spending.by_name[name, own_group] += time
            trim(spending.by_name)
            if role == Role.TARGET:
                spending.target_cpu += time
            else:
                spending.by_others[name] += time
                trim(spending.by_others)

    def result(self) -> dict[int, Spending]:
        return dict(self._groups)
