"""Turns sightings of run queues into throttles.

The kernel stamps a throttle on its queue, so any sighting while it lasts gives its start. Its end has three sources,
each better than the last:

    the next sighting of the queue, free or with another stamp     it was over by then
    the timer that releases it                                     within microseconds
    the growth of the kernel's total for the queue, from 6.6       exact

A lane is one group's queue on one CPU. Each has at most one throttle that is not yet settled.
"""

from dataclasses import dataclass

from tracer.arrays import tables
from tracer.arrays.spans import between
from tracer.model.limits import LONGEST_PERIOD
from tracer.model.records import QueueFlag, Sightings
from tracer.model.sched import Throttles
from tracer.reconstruct.cgroups import CgroupTree
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.watermark import HOLD_BACK, watermark
from tracer.units import MS, US

AGREEMENT = MS  # the total and the sightings are on different clocks, which may differ by this much
CLOSE_ENOUGH = 200 * US  # an end that is known this well gains nothing from a rough total
MISSED_REFILLS = 2  # the period timer sights every throttle, so one that it misses twice is over
# Plain numbers, since they are tested for every sighting.
THROTTLED, RELEASED, AGE_IS_LENGTH, HAS_TOTAL, MAY_BE_EMPTY, HAS_ROUGH_TOTAL = map(int, QueueFlag)

Lane = tuple[int, int]
Row = tuple[int, int, int, int, int]  # of Throttles


@dataclass(slots=True)
class _Throttle:
    stamp: int
    start: int
    seen: int  # when it was last sighted
    may_be_empty: bool
    total_before: int | None = None
    end: int | None = None

    def narrowed(self, latest: int, rough_total: int) -> int:
        """It ended between its last sighting and `latest`. If those are far apart, the rough total says where."""
        if self.total_before is None or rough_total <= self.total_before or latest - self.seen < CLOSE_ENOUGH:
            return latest
        return min(max(self.start + rough_total - self.total_before, self.seen), latest)

    def row(self, lane: Lane, end: int) -> Row:
        return self.start, max(end, self.start), *lane, self.may_be_empty


class ThrottleTracker:
    def __init__(self, cgroups: CgroupTree, has_timers: bool) -> None:
        self._cgroups, self._has_timers = cgroups, has_timers
        self._open: dict[Lane, _Throttle] = {}
        self._last_end: dict[Lane, int] = {}
        self._free_totals: dict[Lane, int] = {}  # of queues that were last seen unthrottled
        self._settled: list[Row] = []

    def feed(self, sightings: Sightings, unknown_before: int | None) -> None:
        if unknown_before is not None:  # growth across a gap is not one throttle
            self._free_totals.clear()
        for time, flags, group, cpu, stamp, age, total in tables.rows(
            sightings.ts,
            sightings.flags,
            sightings.group,
            sightings.cpu,
            sightings.stamp,
            sightings.age,
            sightings.total,
        ):
            lane = group, cpu
            if (known := self._open.get(lane)) and known.end is not None and known.end < watermark(time):
                self._settle(lane, known.end)
            (self._release if flags & RELEASED else self._sight)(lane, time, flags, stamp, age, total)
            if unknown_before is not None and time < unknown_before:
                self._free_totals.clear()

    def take_settled(self, until: int, gaps: Gaps, is_last: bool) -> Throttles:
        """Those whose length is final, now that the watermark is at `until`. Some may end later than that."""
        for lane, throttle in list(self._open.items()):
            if throttle.end is None:
                throttle.end = self._unreported_end(lane, throttle, until, gaps)
            if throttle.end is not None and throttle.end <= until:
                self._settle(lane, throttle.end)
            elif is_last:
                self._settle(lane, until)
        settled, self._settled = self._settled, []
        return tables.from_rows(Throttles, settled)

    def unsettled(self, until: int) -> Throttles:
        """The others, as far as `until`."""
        rows = [throttle.row(lane, until) for lane, throttle in self._open.items() if throttle.start < until]
        return tables.from_rows(Throttles, rows)

    def _unreported_end(self, lane: Lane, throttle: _Throttle, until: int, gaps: Gaps) -> int | None:
        """No timer releases the queue of a cgroup that is removed."""
        removed_at = self._cgroups[lane[0]].removed_at
        period = self._cgroups.limits_at(lane[0], throttle.seen).period or LONGEST_PERIOD
        overdue_at = throttle.seen + MISSED_REFILLS * period
        if removed_at is not None and removed_at <= until and (removed_at <= overdue_at or not self._has_timers):
            return removed_at
        if not self._has_timers or overdue_at >= until:
            return None
        # If its release may be among the missing records, it is made to reach into the gap and so is left out.
        return throttle.seen if gaps.is_whole(between(throttle.seen, overdue_at))[0] else overdue_at

    def _release(self, lane: Lane, time: int, flags: int, stamp: int, age: int, total: int) -> None:
        known = self._open.get(lane)
        if not stamp and not known and time < HOLD_BACK and lane not in self._last_end:
            known = self._open[lane] = _Throttle(0, min(time, 0), time, True)  # under BCC: it began before the trace
        if known and stamp in (known.stamp, 0):
            latest = known.start + age if flags & AGE_IS_LENGTH else time
            known.end = known.narrowed(latest, total if flags & HAS_ROUGH_TOTAL else 0)

    def _sight(self, lane: Lane, time: int, flags: int, stamp: int, age: int, total: int) -> None:
        known, is_throttled, has_any_total = (
            self._open.get(lane),
            flags & THROTTLED,
            flags & (HAS_TOTAL | HAS_ROUGH_TOTAL),
        )
        free_until = time - age
        if (total_before := self._free_totals.pop(lane, None)) is not None and has_any_total:
            self._recover(lane, free_until, total - total_before, bool(flags & MAY_BE_EMPTY))
        if known and not (is_throttled and known.stamp == stamp):
            end = self._end_of(lane, known, free_until, total if flags & HAS_TOTAL else None)
            self._settle(lane, known.narrowed(end, total if flags & HAS_ROUGH_TOTAL else 0))
            known = None
        if is_throttled:
            if not known:
                known = self._open[lane] = _Throttle(stamp, free_until, time, bool(flags & MAY_BE_EMPTY))
            known.seen, known.end = time, None
            if has_any_total and known.total_before is None:
                known.total_before = total
        elif has_any_total:
            self._free_totals[lane] = total

    def _recover(self, lane: Lane, end: int, length: int, may_be_empty: bool) -> None:
        """A throttle that a wake-up began and a write to the limit ended shows only in the total."""
        if not 0 < length <= LONGEST_PERIOD or end - length < self._last_end.get(lane, 0):
            return
        if not any(map(self._cgroups.has_had_a_limit, self._cgroups.lineage(lane[0])[1:])):  # or it may be theirs
            self._settled.append((end - length, end, *lane, may_be_empty))
            self._last_end[lane] = end

    def _end_of(self, lane: Lane, throttle: _Throttle, free_at: int, total: int | None) -> int:
        estimate = free_at if throttle.end is None else throttle.end
        if total is None or throttle.total_before is None:
            return estimate
        counted = throttle.start + total - throttle.total_before
        # The kernel's total runs on under an ancestor's throttle, and through any that went unseen.
        latest = estimate if self._was_ancestor_throttled(lane, throttle.start) else free_at
        return counted if throttle.start <= counted <= latest + AGREEMENT else estimate

    def _was_ancestor_throttled(self, lane: Lane, since: int) -> bool:
        for ancestor in self._cgroups.lineage(lane[0])[1:]:
            above = self._open.get((ancestor, lane[1]))
            end = above.end if above else self._last_end.get((ancestor, lane[1]), since)
            if end is None or end > since:
                return True
        return False

    def _settle(self, lane: Lane, end: int) -> None:
        removed_at = self._cgroups[lane[0]].removed_at
        self._last_end[lane] = end = end if removed_at is None else min(end, removed_at)
        self._settled.append(self._open.pop(lane).row(lane, end))
