"""Who used the quota in the periods that throttled."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer import tables
from tracer.analysis.intervals import Intervals, clipped, lengths, union
from tracer.analysis.pipeline import Pipeline, Step
from tracer.analysis.policies import is_exempt
from tracer.records import C
from tracer.tables import Table
from tracer.units import SECOND

LONGEST_PERIOD = SECOND
MOST_NAMES = 10_000


@dataclass
class Spending:
    """In the throttled periods of one group."""

    by_name: Counter[tuple[str, int]] = field(default_factory=Counter)  # thread name and its group
    by_others: Counter[str] = field(default_factory=Counter)
    target_cpu: int = 0
    target_busy: int = 0  # time in which any of the target's threads ran
    throttled_periods: int = 0
    streak: int = 0
    longest_streak: int = 0
    last_refill: int = -LONGEST_PERIOD

    @property
    def parallelism(self) -> float:
        return self.target_cpu / max(self.target_busy, 1)


def trim(counter: Counter[Any]) -> None:
    if len(counter) > 2 * MOST_NAMES:
        for name, _ in counter.most_common()[MOST_NAMES:]:
            del counter[name]


class Spenders:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._catalog = pipeline, pipeline.catalog
        self.groups: dict[int, Spending] = defaultdict(Spending)
        self._recent: list[tuple[int, Table, Table]] = []  # a chunk's end, spells and running

    def add(self, step: Step) -> None:
        self._recent = [each for each in self._recent if each[0] > step.chunk.start - LONGEST_PERIOD]
        self._recent.append((step.chunk.end, step.spells, tables.pick(step.running, "start", "end", "spell")))
        refills = step.chunk.tables["period"]
        for group in np.unique(refills["group"]).tolist():
            periods = self._throttled_periods(group, tables.take(refills, refills["group"] == group))
            if tables.size(periods):
                for end, spells, running in self._recent:
                    if end > periods["start"][0]:
                        self._charge(group, periods, spells, running)

    def _throttled_periods(self, group: int, refills: Table) -> Table:
        spending, limits, found = self.groups[group], self._catalog.group(group).limits, []
        for time, throttled in tables.rows(refills, "ts", "throttled"):
            period, gap = limits[-1][1].period if limits else 0, time - spending.last_refill
            # Under BCC each CPU reports the refill, and only if it was throttled.
            if throttled and gap > period / 2 and self._pipeline.start <= time <= self._pipeline.end:
                spending.throttled_periods += 1
                spending.streak = spending.streak + 1 if gap < 1.5 * period else 1
                spending.longest_streak = max(spending.longest_streak, spending.streak)
                found.append((time - min(period, gap, LONGEST_PERIOD), time))
                spending.last_refill = time
        return tables.from_rows(found, "start", "end")

    def _charge(self, group: int, periods: Table, spells: Table, running: Table) -> None:
        is_charged = self._catalog.is_under(spells["group"], group) & ~is_exempt(spells["policy"])
        running = tables.take(running, is_charged[running["spell"]])
        running = clipped(running, periods["start"][0], periods["end"][-1])
        inside, spending = Intervals.of(periods), self.groups[group]
        spent = inside.covered(0, running["start"], running["end"])
        by_spell = spells | {"cpu": tables.sum_by(running["spell"], spent, tables.size(spells))}
        for serial, own_group, role, cpu in tables.rows(
            tables.take(by_spell, by_spell["cpu"] > 0), "serial", "group", "role", "cpu"
        ):
            comm = self._catalog.threads[serial].comm
            spending.by_name[comm, own_group] += cpu
            if role == C.ROLE_TARGET:
                spending.target_cpu += cpu
            else:
                spending.by_others[comm] += cpu
        own = tables.take(running, (spells["role"] == C.ROLE_TARGET)[running["spell"]] & (lengths(running) > 0))
        busy = union(own["start"], own["end"])
        spending.target_busy += int(Intervals.of(busy).covered(0, periods["start"], periods["end"]).sum())
        trim(spending.by_name)
        trim(spending.by_others)
