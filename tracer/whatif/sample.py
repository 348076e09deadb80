"""Keeps as much of a trace as a replay can take in a fraction of a second, however long the trace is.

A short trace is kept whole. A long one is cut into windows at quiet moments, and some are drawn: the more a window was
throttled, the likelier. Each then stands for as many as it was drawn from. This is the priority sampling of Duffield,
Lund and Thorup.
"""

import random
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tracer.arrays import tables
from tracer.model.limits import USUAL_PERIOD
from tracer.model.records import Refills, Role
from tracer.model.requests import Amounts, OwnSleeps, Requests
from tracer.model.sched import Spells, ThreadSpans
from tracer.model.table import Column, GroupSpans, Spans
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND

# The sample is full at any of these.
MOST_PERIODS, MOST_REQUESTS, MOST_RUNS = 900, 60_000, 400_000
SHORTEST_WINDOW, LONGEST_WINDOW = 1 / 30, 1 / 3  # as shares of that
QUIET_IMPORTANCE = 0.05  # of a window with no throttle, where one that is throttled throughout has 1 more
FEW_REQUESTS = 1000  # in a step; so few are quicker to keep than to sort out


@dataclass(frozen=True)
class Runs(GroupSpans):
    """A thread is on a CPU."""

    tid: Column
    is_target: Column
    is_exempt: Column


@dataclass(frozen=True)
class Wakes(Spans):
    """Each is a sleep, or of no length if the thread was only preempted."""

    tid: Column


class Served(NamedTuple):
    requests: Requests
    costs: Amounts
    sleeps: OwnSleeps

    def only(self, is_wanted: Column) -> Served:
        return self.given_to(tables.take(self.requests, is_wanted), np.where(is_wanted, np.cumsum(is_wanted) - 1, -1))

    def given_to(self, requests: Requests, rows: Column) -> Served:
        """`rows` has, for each request here, the one of those that gets its costs and its sleep, or -1."""

        def renumbered[T: (Amounts, OwnSleeps)](table: T) -> T:
            table = tables.take(table, rows[table.request] >= 0)
            return replace(table, request=rows[table.request])

        return Served(requests, renumbered(self.costs), renumbered(self.sleeps))


def _together(pieces: list[Served]) -> Served:
    before = np.cumsum([0, *(len(each.requests) for each in pieces)])
    shifted = list(zip(pieces, before, strict=False))
    return Served(
        tables.concat(Requests, (each.requests for each in pieces)),
        tables.concat(Amounts, (replace(each.costs, request=each.costs.request + by) for each, by in shifted)),
        tables.concat(OwnSleeps, (replace(each.sleeps, request=each.sleeps.request + by) for each, by in shifted)),
    )


@dataclass(frozen=True)
class Sample:
    windows: Spans  # in order of time
    weights: Column  # for how many each stands
    runs: Runs  # each thread's in order of time
    wakes: Wakes
    served: Served
    refills: Refills

    def window_of(self, times: Column) -> Column:
        """The last that starts at or before each time, or else the first."""
        rows: Column = (np.searchsorted(self.windows.start, times, "right") - 1).clip(0)
        return rows

    def holds(self, times: Column) -> Column:
        rows = self.window_of(times)
        is_inside: Column = (times >= self.windows.start[rows]) & (times < self.windows.end[rows])
        return is_inside


@dataclass
class _Window:
    """Only refers to what the steps hold, since most windows are dropped again."""

    start: int
    end: int
    size: float = 0  # as a share of a full sample
    importance: float = 0
    priority: float = 0
    running: list[tuple[ThreadSpans, Spells]] = field(default_factory=list)
    wakes: list[Wakes] = field(default_factory=list)
    refills: list[Refills] = field(default_factory=list)
    served: list[Served] = field(default_factory=list)

    def holds(self, times: Column) -> Column:
        is_inside: Column = (times >= self.start) & (times < self.end)
        return is_inside


def _runs(running: ThreadSpans, spells: Spells) -> Runs:
    group, role, is_exempt = (each[running.spell] for each in (spells.group, spells.role, spells.is_exempt))
    return Runs(running.start, running.end, group, running.tid, role == Role.TARGET, is_exempt > 0)


class Sampler:
    def __init__(self) -> None:
        self._kept: list[_Window] = []
        self._open: _Window | None = None
        self._threshold = 0.0  # the highest priority that has been dropped

    def _extend(self, step: Step, start: int) -> _Window:
        window = self._open = self._open or _Window(start, start)
        sched, records, length = step.sched, step.chunk.records, step.end - start
        refills = np.count_nonzero(records.period.group == records.period.group[:1])  # of one limit
        periods = max(length / USUAL_PERIOD, int(refills))
        window.end = step.end
        window.size += max(periods / MOST_PERIODS, len(records.send) / MOST_REQUESTS, len(sched.running) / MOST_RUNS)
        window.importance += QUIET_IMPORTANCE * length + min(int(sched.throttles.length.sum()), length)
        window.running.append((sched.running, sched.spells))
        window.wakes.append(Wakes(sched.waits.slept_at, sched.waits.start, sched.waits.tid))
        window.refills.append(records.period)
        return window

    def _close(self, window: _Window) -> None:
        window.priority = window.importance / (1 - random.Random(window.start // SECOND).random())
        self._kept, self._open = self._kept + [window] * (window.priority >= self._threshold), None
        while len(self._kept) > 1 and sum(each.size for each in self._kept) > 1:
            last = min(self._kept, key=lambda each: each.priority)
            self._kept, self._threshold = [each for each in self._kept if each is not last], last.priority

    def _deal_out(self, served: Served) -> None:
        """A request is measured only some time after the window in which it came."""
        arrivals = served.requests.start
        first, last = arrivals.min(), arrivals.max()
        for window in filter(None, [*self._kept, self._open]):
            if window.start <= last and first < window.end:
                window.served.append(served if len(arrivals) <= FEW_REQUESTS else served.only(window.holds(arrivals)))

    def add(self, step: Step) -> None:
        start = max(step.chunk.start, step.start)
        window = self._extend(step, start) if step.end > start or len(step.sched.running) else None
        if len(step.served.requests):
            self._deal_out(Served(step.served.requests, step.served.breakdown.costs, step.served.own_sleeps))
        if window and window.size >= SHORTEST_WINDOW:
            is_quiet = step.sched.held.end.max(initial=0) < step.end - USUAL_PERIOD  # so it leaves no backlog
            if is_quiet or window.size >= LONGEST_WINDOW:
                self._close(window)

    def result(self) -> Sample:
        """Takes no more steps after this."""
        if self._open:
            self._close(self._open)
        kept = self._kept or [_Window(0, 0)]
        return Sample(
            windows=tables.from_rows(Spans, [(each.start, each.end) for each in kept]),
            weights=np.array([max(self._threshold / (each.importance or 1), 1) for each in kept]),
            runs=tables.concat(Runs, (_runs(*piece) for each in kept for piece in each.running)),
            wakes=tables.concat(Wakes, (piece for each in kept for piece in each.wakes)),
            served=_together([own.only(each.holds(own.requests.start)) for each in kept for own in each.served]),
            refills=tables.concat(Refills, (piece for each in kept for piece in each.refills)),
        )
