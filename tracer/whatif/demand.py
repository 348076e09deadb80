"""The work in a recording, apart from whatever delayed it.

A request is a sleep, and a CPU time for each tier that it passed through. All other work is background.
"""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.journal import Page, ThreadEvents, at
from tracer.arrays.spans import union
from tracer.errors import CgtraceError
from tracer.measure.evidence import Evidence
from tracer.model.requests import INNER, Ending, Requests
from tracer.model.sched import NO_GROUP
from tracer.model.table import Column, Spans, Table
from tracer.units import MS, US
from tracer.whatif.linking import for_log, with_calls
from tracer.whatif.sample import Runs, Sample, Served
from tracer.whatif.work import Work

MOST_TIERS = 8  # the busiest; the time in any others is left to the residue
ONLY_DURING_REQUESTS = 0.97  # a worker also wakes for some housekeeping of its own
AROUND_A_REQUEST = MS // 2  # for accepting its connection, logging it and the like
NOTABLE_SLEEP = 0.1  # of the requests' CPU time
JOB_GRAIN = MS  # a thread's wake-ups within the same one of these make one job
HAND_OVER = 100 * US  # a tier that is off the CPU for less has not run out of work
BUSIEST_SHARE = 0.5  # of a tier's CPU time; the longest stretches that make it up show how parallel it can be
HOLDS_THREAD = 0.9  # if threads sleep through so much of the requests' sleeps, each sleep takes up a thread


@dataclass(frozen=True)
class Arrivals(Spans):
    """The requests as they were recorded, in order."""

    sleep: Column
    throttled: Column
    socket: Column
    is_stream: Column
    weight: Column  # for how many each stands


@dataclass(frozen=True)
class Tier:
    group: int
    costs: Column  # of each request, with its share of the serving threads' other work; 0 if it does not come here
    parallelism: float  # how many CPUs it uses when it has a backlog
    workers: int | None  # if requests sleep here and each holds a thread meanwhile, how many there are


@dataclass(frozen=True)
class Jobs(Table):
    """A job is a thread's CPU time from one wake-up on."""

    tid: Column
    group: Column
    start: Column
    cost: Column


@dataclass(frozen=True)
class Demand:
    """On the replay's own clock, which starts near 0 and skips what was not sampled."""

    windows: Spans
    weights: Column  # of those
    cpus: int
    requests: Arrivals
    tiers: list[Tier]  # the one that requests enter by first
    parallelism: float  # of all together
    background: Jobs
    bursts: Spans
    refills: dict[int, int]  # the time of one, by group

    @property
    def duration(self) -> int:
        return int(self.windows.end[-1])


class _Clock:
    """Skips whole periods, so that each window keeps its phase."""

    def __init__(self, sample: Sample, period: int) -> None:
        self._sample, windows = sample, sample.windows
        self._skipped = np.cumsum((windows.start - np.append(0, windows.end[:-1])) // period * period)

    def skipped_by(self, times: Column) -> Column:
        skipped: Column = self._skipped[self._sample.window_of(times)]
        return skipped

    def moved[S: Spans](self, spans: S) -> S:
        by = self.skipped_by(spans.start)
        return replace(spans, start=spans.start - by, end=spans.end - by)


def _is_for_requests(running: Runs, woke: Column, requests: Requests, counted: Spans) -> Column:
    """Marks the runs, while a request is in flight, of threads that read or send or that wake only then."""
    tids, thread = np.unique(running.tid, return_inverse=True)
    in_flight = Intervals(union(Spans(counted.start - AROUND_A_REQUEST, counted.end + AROUND_A_REQUEST)))
    woke_during = in_flight.covered(Spans(woke, woke + 1)) > 0
    is_serving = np.isin(tids, requests.reader) | np.isin(tids, requests.sender)
    is_serving |= np.bincount(thread, running.length * woke_during) > ONLY_DURING_REQUESTS * np.bincount(
        thread, running.length
    )
    marked: Column = is_serving[thread] & (running.is_target > 0) & (in_flight.covered(running) > 0)
    return marked


def _is_on_no_path(running: Runs, is_serving: Column, served: Served, requests: Requests) -> Column:
    """Marks the runs of helpers, such as a JIT compiler. Requests set them off, but do not queue behind them.

    They neither read nor send, and their time is part of what the requests' own costs leave unexplained.
    """
    is_helper = np.zeros(len(running), bool)
    is_silent = is_serving & ~np.isin(running.tid, np.append(requests.reader, requests.sender))
    used = runs.totals(running.group[is_serving], running.length[is_serving])
    for group, explained in runs.totals(served.costs.key, served.costs.amount).items():
        own = is_silent & (running.group == group)
        tids, thread = np.unique(running.tid[own], return_inverse=True)
        cpu = np.bincount(thread, running.length[own], len(tids))
        lightest_first = np.argsort(cpu, kind="stable")
        helpers = tids[lightest_first[np.cumsum(cpu[lightest_first]) <= used.get(group, 0) - explained]]
        is_helper |= own & np.isin(running.tid, helpers)
    return is_helper


def _woke(running: Runs, sample: Sample) -> Column:
    """When each run's thread had last woken, or else the start of its window."""
    wakes = tables.take(sample.wakes, sample.wakes.length > 0)
    page = Page(ThreadEvents(wakes.end, wakes.tid))
    woke = at(page.events.ts, page.before(running.tid, running.start), 0)
    return np.maximum(woke, sample.windows.start[sample.window_of(running.start)])


def _jobs(running: Runs, woke: Column) -> Jobs:
    """The runs are in order of thread and time."""
    first = np.flatnonzero(runs.firsts(running.tid) | runs.firsts(running.group) | runs.firsts(woke // JOB_GRAIN))
    costs = np.add.reduceat(running.length, first) if len(first) else first
    return Jobs(running.tid[first], running.group[first], woke[first], costs)


def _parallelism(running: Spans, cpus: int, stalls: Intervals) -> float:
    """Locks and a busy host keep threads from all running at once, so this is how many really did.

    A limit stops one CPU before another, so what runs during a stall says nothing.
    """
    if not len(running):
        return 1.0
    stretches, busy = union(Spans(running.start, running.end + HAND_OVER)), union(running)
    cpu, time = (
        runs.sum_by(np.searchsorted(stretches.start, each.start, "right") - 1, each.length - stalls.covered(each))
        for each in (running, busy)
    )
    longest = np.argsort(-cpu, kind="stable")
    longest = longest[: np.searchsorted(np.cumsum(cpu[longest]), BUSIEST_SHARE * cpu.sum()) + 1]
    return min(max(round(float(cpu[longest].sum() / max(time[longest].sum(), 1)), 1), 1.0), cpus)


def _tier_of(groups: Column, chosen: int, evidence: Evidence) -> Column:
    """All that is under one limit is one tier."""

    def tier(group: int) -> int:
        lineage = evidence.cgroups.lineage(group)
        return next((each for each in lineage if each == chosen or evidence.limits(each).cpus), group)

    distinct, index = np.unique(groups, return_inverse=True)
    tiers: Column = np.array([tier(each) for each in distinct.tolist()], np.int64)[index]
    return tiers


def _pool(served: Served, serving: Runs) -> tuple[int, int | None]:
    """The tier whose threads sleep with requests, and how many it has."""
    sleeps = tables.take(served.sleeps, served.sleeps.amount >= MS)
    own, asleep = tables.take(serving, np.isin(serving.tid, sleeps.tid)), sleeps.amount.sum()
    if not len(own) or asleep < NOTABLE_SLEEP * serving.length.sum() or sleeps.on_threads.sum() < HOLDS_THREAD * asleep:
        return NO_GROUP, None
    group = int(own.group[own.length.argmax()])
    senders = np.intersect1d(served.requests.sender, serving.tid[serving.group == group])
    return group, max(len(np.unique(sleeps.tid)), len(senders))


def _with_overhead(costs: Column, ends: Column, running: Runs) -> Column:
    """Polling, hand-offs and collecting garbage belong to no request, so each gets what came just before its end.

    If by three ends the tier has used 5, 12 and 14 ms, and those requests 4 each, they get 1, 1 and 0 more: the rest
    of the 12 was work on the third.
    """
    if not costs.any():  # as for a log's requests on a multiplexed port
        return np.full(len(costs), running.length.sum() // len(costs) + 1)
    rows = np.flatnonzero(costs)
    rows = rows[np.argsort(ends[rows], kind="stable")]
    used = Work.of(running, running.length).at(ends[rows]).round().astype(np.int64)
    so_far = np.minimum.accumulate((used - np.cumsum(costs[rows]))[::-1])[::-1].clip(0)
    costs = costs.copy()
    costs[rows] += np.diff(so_far, prepend=0)
    return costs


def _tiers(served: Served, serving: Runs, entry: int, cpus: int, stalls: Intervals) -> list[Tier]:
    """The groups here are those of tiers."""
    cpu, found = runs.totals(serving.group, serving.length), []
    pooled, workers = _pool(served, serving)
    for group in sorted(cpu, key=lambda each: (each != entry, -cpu[each]))[:MOST_TIERS]:
        own, running = (
            tables.take(served.costs, served.costs.key == group),
            tables.take(serving, serving.group == group),
        )
        costs = _with_overhead(runs.sum_by(own.request, own.amount, len(served.requests)), served.requests.end, running)
        found.append(Tier(group, costs, _parallelism(running, cpus, stalls), workers if group == pooled else None))
    return found


def _chosen_requests(sample: Sample, evidence: Evidence, logged: Requests | None) -> Served:
    every = sample.served
    is_counted, is_whole = evidence.ports.is_counted(every.requests.listener), every.requests.ending == Ending.WHOLE
    is_call = ~is_counted & is_whole & (every.requests.listener & INNER > 0)
    traced = with_calls(every.only(is_counted & is_whole), every.only(is_call))
    return traced if logged is None else for_log(tables.take(logged, sample.holds(logged.start)), traced)


def demand_of(sample: Sample, evidence: Evidence, logged: Requests | None, group: int, period: int) -> Demand:
    """`group` has the limit in question."""
    served, clock, cpus = (
        _chosen_requests(sample, evidence, logged),
        _Clock(sample, period),
        max(evidence.header.cpus, 1),
    )
    running, requests = tables.take(sample.runs, runs.key_order(sample.runs.tid)), served.requests
    if np.isin(np.append(requests.reader, requests.sender), running.tid[running.is_exempt > 0]).any():
        raise CgtraceError(
            "no limit can be replayed: the kernel applies none to the real-time or sched_ext threads that served "
            "these requests; record them under the normal policy"
        )
    running = tables.take(running, running.is_exempt == 0)
    woke = _woke(running, sample)
    is_serving = _is_for_requests(running, woke, sample.served.requests, requests)
    is_serving &= ~_is_on_no_path(running, is_serving, served, sample.served.requests)
    serving = tables.take(running, is_serving)
    jobs = _jobs(tables.take(running, ~is_serving), woke[~is_serving])

    entries = runs.totals(_tier_of(requests.group, group, evidence), np.ones(len(requests)))
    served = served._replace(costs=replace(served.costs, key=_tier_of(served.costs.key, group, evidence)))
    serving = replace(serving, group=_tier_of(serving.group, group, evidence))
    stalls = Intervals(union(evidence.bursts))
    tiers = _tiers(served, serving, max(entries, key=entries.__getitem__, default=NO_GROUP), cpus, stalls)

    sleeps = runs.sum_by(served.sleeps.request, served.sleeps.amount, len(requests))
    weights, order = sample.weights[sample.window_of(requests.start)], np.lexsort((requests.end, requests.start))
    arrivals = Arrivals(
        requests.start, requests.end, sleeps, requests.throttled, requests.socket, requests.is_stream, weights
    )
    refills = sample.refills
    return Demand(
        windows=clock.moved(sample.windows),
        weights=sample.weights,
        cpus=cpus,
        requests=clock.moved(tables.take(arrivals, order)),
        tiers=[replace(each, costs=each.costs[order]) for each in tiers],
        parallelism=_parallelism(serving, cpus, stalls) if len(tiers) > 1 else 1.0,
        background=replace(jobs, start=jobs.start - clock.skipped_by(jobs.start)),
        bursts=clock.moved(tables.take(evidence.bursts, sample.holds(evidence.bursts.start))),
        refills=dict(tables.rows(refills.group, refills.ts - clock.skipped_by(refills.ts))),
    )
