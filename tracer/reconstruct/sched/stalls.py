"""Finds the parts of each wait in which a limit above the thread held its CPU's queue."""

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import disjoint
from tracer.model.records import Migrations
from tracer.model.sched import NO_GROUP, Legs, Spells, Stalls, Throttles, Waits
from tracer.model.table import Column, Spans
from tracer.reconstruct.cgroups import CgroupTree
from tracer.reconstruct.sched.events import Carried

CPU_BITS = 16


class LegFinder:
    """A thread that is migrated spends its wait on one queue after another.

    A wait from 10 to 50 that ends on CPU 2, and left CPU 0 at 20 and CPU 1 at 35, has the legs 10 to 20 on CPU 0,
    20 to 35 on CPU 1, and 35 to 50 on CPU 2.
    """

    def __init__(self) -> None:
        self._pending = tables.empty(Migrations)  # in waits that have not ended yet

    def feed(self, waits: Waits, migrations: Migrations, last_events: Carried) -> Legs:
        rows = np.arange(len(waits))
        moves = tables.concat(Migrations, [self._pending, migrations])
        if not len(moves):
            return Legs(waits.start, waits.end, waits.cpu, waits.spell, rows)
        moves = tables.take(moves, runs.key_order(moves.tid))
        thread = runs.places_in(last_events.tid, moves.tid)
        self._pending = tables.take(moves, (thread >= 0) & (moves.ts > np.append(last_events.ts, 0)[thread]))

        found = Intervals(waits, waits.tid).ending_at(moves.ts, moves.tid)
        wait, moved_at = found.row, found.end
        is_first = runs.firsts(wait)
        began_at = np.where(is_first, waits.start[wait], runs.previous(moved_at))
        earlier = Legs(began_at, moved_at, moves.cpu[found.span], waits.spell[wait], wait)
        last_began_at, is_last = waits.start.copy(), runs.lasts(is_first)
        last_began_at[wait[is_last]] = moved_at[is_last]
        return tables.concat(Legs, [Legs(last_began_at, waits.end, waits.cpu, waits.spell, rows), earlier])


def _with_earlier_spells(legs: Legs, waits: Waits, spells: Spells) -> Legs:
    """A thread that changed cgroup in mid-wait was held by either, so its legs are given once for each."""
    changed = np.flatnonzero(waits.first_spell != waits.spell)
    woke_exempt = spells.is_exempt[waits.spell[changed]] & (waits.slept_at[changed] < waits.start[changed])
    again = tables.take(legs, np.isin(legs.wait, changed[~woke_exempt]))
    return tables.concat(
        Legs, [legs, Legs(again.start, again.end, again.cpu, waits.first_spell[again.wait], again.wait)]
    )


def _lane(groups: Column, cpus: Column) -> Column:
    lanes: Column = groups << CPU_BITS | cpus
    return lanes


def find_stalls(cgroups: CgroupTree, spells: Spells, waits: Waits, legs: Legs, throttles: Throttles) -> Stalls:
    """In order of group. Under nested limits, rows can overlap."""
    if len(legs) and len(throttles):
        throttles = tables.take(throttles, throttles.end > legs.start.min())
        throttles = disjoint(throttles, _lane(throttles.group, throttles.cpu))
    if not len(legs) or not len(throttles):
        return tables.empty(Stalls)
    lanes, lane_of_throttle = np.unique(_lane(throttles.group, throttles.cpu), return_inverse=True)
    throttled, legs, parts = Intervals(throttles, lane_of_throttle), _with_earlier_spells(legs, waits, spells), []
    for limiting in cgroups.levels(spells.group, among=set(throttles.group.tolist())):
        group = np.where(spells.is_exempt, NO_GROUP, limiting)[legs.spell]
        lane = runs.places_in(lanes, _lane(group, legs.cpu))
        subject = np.flatnonzero(lane >= 0)
        found = throttled.overlaps(Spans(legs.start[subject], legs.end[subject]), lane[subject])
        leg = subject[found.span]
        wait = legs.wait[leg]
        parts.append(
            Stalls(found.start, found.end, waits.tid[wait], legs.cpu[leg], waits.spell[wait], group[leg], wait)
        )
    stalls = tables.concat(Stalls, parts)
    stalls = tables.take(stalls, stalls.length > 0)
    return tables.sorted_by(stalls, stalls.group)
