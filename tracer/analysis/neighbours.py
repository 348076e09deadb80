"""Who, outside the target, held the CPU while it queued."""

from collections import Counter

import numpy as np

from tracer import tables
from tracer.analysis.catalog import Catalog
from tracer.analysis.intervals import Intervals, disjoint, lengths
from tracer.analysis.pipeline import Step
from tracer.analysis.policies import is_exempt
from tracer.analysis.spenders import trim
from tracer.records import C
from tracer.tables import Array, Table
from tracer.units import SECOND, US

MEMORY = 2 * SECOND
SHORTEST_WAIT = 100 * US  # the probes name no holder for less
HOLDER = ("cpu", "start", "end", "tid", "group", "is_real_time")


def _overlap(holders: Intervals, waits: Table) -> Array:
    waits = tables.take(waits, waits["start"] < holders.last)
    found = holders.overlaps(waits["cpu"], waits["start"], waits["end"])
    return tables.sum_by(found["row"], lengths(found), len(holders))


class Neighbours:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.delays: Counter[tuple[str, int]] = Counter()  # by thread name and its group
        self.real_time: set[tuple[str, int]] = set()  # those among them that no weight holds back
        self._recent: list[tuple[Intervals, Table]] = []

    def _note_holders(self, step: Step) -> None:
        reported = step.chunk.tables["holder"]
        sharers = tables.take(step.running, (step.spells["role"] == C.ROLE_SHARER)[step.running["spell"]])
        spells = tables.take(step.spells, sharers["spell"])
        holders = [
            tables.empty(*HOLDER),
            reported | {"start": reported["ts"] - np.minimum(reported["length"], 60 * SECOND), "end": reported["ts"]},
            sharers | {"group": spells["group"], "is_real_time": is_exempt(spells["policy"])},
        ]
        self._recent = [each for each in self._recent if each[0].last > step.chunk.start - MEMORY]
        if tables.size(fresh := disjoint(tables.concat(holders), "cpu")):
            self._recent.append((Intervals.of(fresh, "cpu"), tables.pick(fresh, "tid", "group", "is_real_time")))

    def add(self, step: Step) -> None:
        self._note_holders(step)
        is_target = step.spells["role"] == C.ROLE_TARGET
        queued, held = (
            tables.take(
                tables.pick(waits, "cpu", "start", "end"), is_target[waits["spell"]] & (lengths(waits) >= shortest)
            )
            for waits, shortest in ((step.legs, SHORTEST_WAIT), (step.stalls, 0))
        )
        for holders, who in self._recent:
            # While it was throttled, the CPU was not the target's to have.
            delays = _overlap(holders, queued) - _overlap(holders, held)
            for key, delay in tables.totals((who["group"] << 22 | who["tid"])[delays > 0], delays[delays > 0]).items():
                self.delays[self._catalog.name_of(key & (1 << 22) - 1), key >> 22] += delay
            for tid, group in set(
                tables.rows(tables.take(who, (delays > 0) & (who["is_real_time"] > 0)), "tid", "group")
            ):
                self.real_time.add((self._catalog.name_of(tid), group))
        trim(self.delays)
        self.real_time &= self.delays.keys()
