"""Totals for each thread and cgroup."""

from collections import Counter, defaultdict

import numpy as np

from tracer import tables
from tracer.analysis.catalog import Catalog
from tracer.analysis.histogram import Histogram
from tracer.analysis.intervals import lengths
from tracer.analysis.pipeline import Step
from tracer.analysis.policies import EXEMPT, is_exempt
from tracer.records import C


class Usage:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # Each group's figures include its descendants'.
        self.cpu: Counter[int] = Counter()
        self.exempt_cpu: Counter[int] = Counter()  # the part that no limit is charged for
        self.runqueue: dict[int, Histogram] = defaultdict(Histogram)
        self.throttled: Counter[int] = Counter()  # by the group's own limit
        self.target: Counter[str] = Counter()  # the target's runnable time, by part
        self.target_held_by: Counter[int] = Counter()
        self.switches = 0

    def add(self, step: Step) -> None:
        spells, waits, count = step.spells, step.waits, tables.size(step.spells)
        queued = lengths(waits) - waits["throttled"]
        parts = {
            "running": tables.sum_by(step.running["spell"], lengths(step.running), count),
            "throttled": tables.sum_by(waits["spell"], waits["throttled"], count),
            "runqueue": tables.sum_by(waits["spell"], queued, count),
        }
        is_target = spells["role"] == C.ROLE_TARGET
        active = tables.take(spells | parts, sum(parts.values()) > 0)  # type: ignore[arg-type]
        for serial, policy, running, throttled, runqueue in tables.rows(active, "serial", "policy", *parts):
            thread = self._catalog.threads[serial]
            thread.exempt_policy = EXEMPT.get(policy, thread.exempt_policy)
            thread.running += running
            thread.throttled += throttled
            thread.runqueue += runqueue
        self.target.update({name: int(part[is_target].sum()) for name, part in parts.items()})
        self.target_held_by.update(
            tables.totals(step.stalls["group"], lengths(step.stalls) * is_target[step.stalls["spell"]])
        )
        self.throttled.update(tables.totals(step.throttles["group"], lengths(step.throttles)))
        self.switches += tables.size(step.chunk.tables["switch"])
        for total, counted in ((self.cpu, active), (self.exempt_cpu, tables.take(active, is_exempt(active["policy"])))):
            for group, cpu in tables.totals(counted["group"], counted["running"]).items():
                total.update(dict.fromkeys(self._catalog.lineage(group), cpu))
        groups = spells["group"][waits["spell"]]
        for group in np.unique(active["group"]).tolist():
            self.runqueue[group].add(queued[groups == group])

    def runqueue_under(self, ancestor: int) -> Histogram:
        under = [each for group, each in self.runqueue.items() if ancestor in self._catalog.lineage(group)]
        return sum(under, Histogram())
