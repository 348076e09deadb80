"""CPU use and run-queue latency for each cgroup and second."""

from collections import defaultdict

import numpy as np

from tracer import tables
from tracer.analysis.catalog import Catalog
from tracer.analysis.histogram import exact_percentiles
from tracer.analysis.intervals import lengths
from tracer.analysis.pipeline import Step
from tracer.tables import Array, Json
from tracer.units import SECOND


class Seconds:
    """A group's figures include its descendants'. No chunk reaches across a whole second."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.done: dict[int, dict[int, Json]] = {}  # by second, then group
        self._second = 0
        self._cpu: dict[int, int] = defaultdict(int)
        self._waits: dict[int, list[Array]] = defaultdict(list)

    def add(self, step: Step) -> None:
        if step.chunk.start // SECOND > self._second:
            self.flush()
        self._second = step.chunk.start // SECOND
        groups, waits = step.spells["group"], step.waits
        cpu = tables.sum_by(step.running["spell"], lengths(step.running), len(groups))
        for group, used in tables.totals(groups, cpu).items():
            queued = (lengths(waits) - waits["throttled"])[groups[waits["spell"]] == group]
            for each in self._catalog.lineage(group):
                known = self._catalog.group(each)
                if known.has_target or any(limits.quota for _, limits in known.limits):
                    self._cpu[each] += used
                    self._waits[each].append(queued)
        if step.chunk.end == (self._second + 1) * SECOND:
            self.flush()

    def flush(self) -> None:
        for group, cpu in self._cpu.items():
            queued = np.concatenate(self._waits[group])
            row = {"cpu_ns": cpu, "runqueue_ns": {"count": len(queued), **exact_percentiles(queued, 50, 99)}}
            if cpu or len(queued):
                self.done.setdefault(self._second, {})[group] = row
        self._cpu.clear()
        self._waits.clear()


NOTHING_RAN: Json = {"cpu_ns": 0, "runqueue_ns": {"count": 0, "p50": None, "p99": None}}
