"""Finds the parts of each wait in which a limit above the thread held its CPU's queue."""

import numpy as np

from tracer import tables
from tracer.analysis.catalog import Catalog
from tracer.analysis.intervals import Intervals, disjoint, lengths
from tracer.analysis.policies import is_exempt
from tracer.analysis.states import Stretches
from tracer.tables import Table
from tracer.units import SECOND

MIGRATION_MEMORY = 10 * SECOND


class QueueTracker:
    """A wait is spent on one queue after another when the thread is migrated."""

    def __init__(self) -> None:
        self._pending = tables.empty("ts", "tid", "cpu")

    def legs(self, waits: Table, migrations: Table, now: int) -> Table:
        """Each wait's time on each CPU, as rows of wait, cpu, start and end."""
        legs = tables.pick(waits, "cpu", "start", "end") | {"wait": np.arange(tables.size(waits))}
        moves = tables.concat([self._pending, migrations])
        if not tables.size(moves):
            return legs
        moves = tables.take(moves, tables.group_order(moves["tid"]))
        found = Intervals.of(waits, "tid").overlaps(moves["tid"], moves["ts"] - 1, moves["ts"])
        is_pending = moves["ts"] > now - MIGRATION_MEMORY
        is_pending[found["span"]] = False
        if tables.size(waits):  # a later wait of the thread means that this one is past
            is_pending &= Intervals.of(waits, "tid").last_start(moves["tid"], 0 * moves["ts"] + now) < moves["ts"]
        self._pending = tables.take(moves, is_pending)
        wait, moved_at = found["row"], found["end"]
        is_first = tables.changes(wait)
        earlier = {"cpu": moves["cpu"][found["span"]], "end": moved_at, "wait": wait}
        earlier["start"] = np.where(is_first, waits["start"][wait], np.roll(moved_at, 1))
        legs["start"] = legs["start"].copy()
        legs["start"][wait[tables.last_of(is_first)]] = moved_at[tables.last_of(is_first)]
        return tables.concat([legs, earlier])


def held_parts(catalog: Catalog, stretches: Stretches, legs: Table, throttles: Table) -> Table:
    """Rows of wait, cpu, start, end and the limiting group. Nested limits can give rows that overlap."""
    parts = [tables.empty("wait", "cpu", "start", "end", "group")]
    waits = stretches.waits
    if tables.size(legs):
        throttles = tables.take(throttles, throttles["end"] > legs["start"].min())
    woke_exempt = is_exempt(stretches.spells["policy"])[waits["spell"]] & (waits["slept_at"] < waits["start"])
    for group in np.unique(throttles["group"]).tolist():
        own = disjoint(tables.take(throttles, throttles["group"] == group), "cpu")
        if not tables.size(own):
            continue
        is_under = catalog.is_under(stretches.spells["group"], group) & ~is_exempt(stretches.spells["policy"])
        # A thread that changed cgroup in mid-wait was held by either.
        is_subject = is_under[waits["spell"]] | (is_under[waits["first_spell"]] & ~woke_exempt)
        mine = tables.take(legs, is_subject[legs["wait"]])
        found = Intervals.of(own, "cpu").overlaps(mine["cpu"], mine["start"], mine["end"])
        found |= {"wait": mine["wait"][found["span"]], "cpu": mine["cpu"][found["span"]]}
        parts.append(found | {"group": np.full(tables.size(found), group)})
    every = tables.concat(parts)
    return tables.take(every, lengths(every) > 0)
