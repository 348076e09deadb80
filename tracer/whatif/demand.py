"""The work in a recording, as it would have come with no limit in its way."""

import heapq
import math
from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import union
from tracer.arrays.track import Track
from tracer.errors import CgtraceError
from tracer.measure.evidence import Evidence
from tracer.model.records import Role
from tracer.model.requests import Amounts, Ending
from tracer.model.table import Column, Spans, Table
from tracer.reconstruct.paths.history import MEMORY
from tracer.reconstruct.reconstruction import Step
from tracer.units import MS

MOST_ROWS = 3_000_000  # about a gigabyte
NOTABLE_THREAD = 0.05  # of the busiest one's CPU time; a thread that uses less adds no parallelism
ONLY_DURING_REQUESTS = 0.97  # a worker also wakes for some housekeeping of its own
JOB_GRAIN = MS  # a thread's wake-ups within the same one of these make one job, to save memory


@dataclass(frozen=True)
class Work:
    """Cumulative CPU time, as a line through these points."""

    times: Column
    levels: Column

    @classmethod
    def of(cls, spans: Spans, costs: Column) -> "Work":
        """Each cost is spread evenly over its span."""
        edges, rates = np.concatenate(([0], spans.start, spans.end)).astype(float), costs / np.maximum(spans.length, 1)
        order = np.argsort(edges, kind="stable")
        running = np.cumsum(np.concatenate(([0], rates, -rates))[order]).round(6).clip(0)
        return cls(edges[order], np.append(0, np.cumsum(running[:-1] * np.diff(edges[order]))))

    def at(self, times: Column) -> Column:
        levels: Column = np.interp(times, self.times, self.levels)
        return levels

    @property
    def total(self) -> float:
        return float(self.levels[-1])


@dataclass(frozen=True)
class Recorded(Spans):
    """What the replay needs of each request."""

    own_cpu: Column
    throttled: Column
    blocked: Column
    reader: Column
    sender: Column
    listener: Column
    ending: Column


@dataclass(frozen=True)
class _Jobs(Table):
    """A job is a thread's CPU time from one wake-up on, whatever delayed it."""

    tid: Column
    group: Column
    is_target: Column
    is_exempt: Column
    start: Column
    cost: Column


@dataclass(frozen=True)
class Demand:
    """Times count from the start of the selection."""

    duration: int
    cpus: int
    requests: Recorded  # by arrival
    costs: Column  # of each, with its share of the serving threads' other work
    serving_threads: int
    background: Work  # all other work under the limit
    background_threads: int
    phase: int  # the time of some refill

    def unhindered(self, parallelism: float) -> Spans:
        """When each request's work would begin and end, first come first served."""
        free, begins, ends, busy_until = [0.0] * math.ceil(parallelism), [], [], 0.0
        contended = len(free) / parallelism  # workers that cannot all run at once slow one another
        for arrival, cost in tables.rows(self.requests.start, self.costs):
            begin = arrival if arrival > free[0] else free[0]
            end = begin + (cost * contended if begin < busy_until else cost)
            heapq.heapreplace(free, end)
            begins.append(begin)
            ends.append(end)
            busy_until = end if end > busy_until else busy_until
        return Spans(np.array(begins, float), np.array(ends, float))


def _is_for_requests(jobs: _Jobs, requests: Recorded) -> Column:
    """Marks the jobs of threads that read or send, or that wake only while a request is in flight."""
    tids, thread = np.unique(jobs.tid, return_inverse=True)
    is_during = Intervals(union(requests)).covered(Spans(jobs.start, jobs.start + 1)) > 0
    share = np.bincount(thread, jobs.cost * is_during) / np.maximum(np.bincount(thread, jobs.cost), 1)
    is_serving = np.isin(tids, requests.reader) | np.isin(tids, requests.sender)
    marked: Column = (is_serving | (share > ONLY_DURING_REQUESTS))[thread] & (jobs.is_target > 0)
    return marked


def _rejoined(jobs: _Jobs) -> _Jobs:
    """Chunks split a long job."""
    jobs = tables.sorted_by(jobs, jobs.tid, jobs.start)
    first = np.flatnonzero(runs.firsts(jobs.tid) | runs.firsts(jobs.start))
    return replace(tables.take(jobs, first), cost=np.add.reduceat(jobs.cost, first) if len(first) else first)


class DemandCollector:
    def __init__(self) -> None:
        self._requests: list[Recorded] = []
        self._jobs: list[_Jobs] = []
        self._wakes = Track()
        self._last_refills: dict[int, int] = {}
        self._costs: list[Amounts] = []
        self._rows = self._count = 0

    @property
    def is_full(self) -> bool:
        """It then takes no more steps, and gives no result."""
        return self._rows > MOST_ROWS

    def add(self, step: Step) -> None:
        if self.is_full:
            return
        running, served, refills = step.sched.running, step.served.requests, step.chunk.records.period
        waits, costs = step.sched.waits, step.served.breakdown.costs
        has_slept = waits.slept_at < waits.start
        self._wakes.add(Spans(waits.start[has_slept], waits.start[has_slept]), waits.tid[has_slept])
        self._costs.append(replace(costs, request=costs.request + self._count))
        self._count += len(served)
        self._wakes.forget(step.chunk.end - MEMORY)
        woke = self._wakes.last_start(Spans(np.maximum(running.start - MEMORY, step.start), running.start), running.tid)
        if len(first := np.flatnonzero(runs.firsts(running.spell) | runs.firsts(woke // JOB_GRAIN))):
            spells, cost = tables.take(step.sched.spells, running.spell[first]), np.add.reduceat(running.length, first)
            is_target = spells.role == Role.TARGET
            self._jobs.append(_Jobs(running.tid[first], spells.group, is_target, spells.is_exempt, woke[first], cost))
        self._requests.append(Recorded(*(getattr(served, name) for name in tables.column_types(Recorded))))
        self._last_refills |= dict(tables.rows(refills.group, refills.ts))
        self._rows += len(first) + len(served)

    def check_room(self) -> None:
        if self.is_full:
            fix = "narrow it with --from and --to"
            raise CgtraceError(f"whatif replays at most {MOST_ROWS:,} requests and wake-ups; {fix}")

    def result(self, evidence: Evidence, group: int) -> Demand:
        self.check_room()
        requests, jobs = tables.concat(Recorded, self._requests), tables.concat(_Jobs, self._jobs)
        costs = tables.concat(Amounts, self._costs)
        elsewhere = runs.sum_by(
            costs.request, costs.amount * ~evidence.cgroups.is_under(costs.key, group), len(requests)
        )
        requests = replace(requests, own_cpu=(requests.own_cpu - elsewhere).clip(0))
        requests = tables.take(
            requests, evidence.ports.is_counted(requests.listener) & (requests.ending == Ending.WHOLE)
        )
        requests = tables.sorted_by(requests, requests.start)
        if np.isin(np.append(requests.reader, requests.sender), jobs.tid[jobs.is_exempt > 0]).any():
            raise CgtraceError(
                "no limit can be replayed: the kernel applies none to the real-time or sched_ext threads that served "
                "these requests; record them under the normal policy"
            )
        jobs = _rejoined(tables.take(jobs, evidence.cgroups.is_under(jobs.group, group) & (jobs.is_exempt == 0)))
        is_for_requests = _is_for_requests(jobs, requests)
        serving, others = tables.take(jobs, is_for_requests), tables.take(jobs, ~is_for_requests)
        # Polling, hand-offs and the like belong to no one request, so all share them.
        overhead = max(serving.cost.sum() - requests.own_cpu.sum(), 0) // max(len(requests), 1)
        by_thread, origin = runs.totals(others.tid, others.cost).values(), evidence.start
        busiest = max(by_thread, default=0)
        return Demand(
            duration=evidence.duration,
            cpus=max(evidence.header.cpus, 1),
            requests=replace(requests, start=requests.start - origin, end=requests.end - origin),
            costs=requests.own_cpu + overhead + 1,  # never nothing, or it could not be told when one is done
            serving_threads=max(len(np.unique(serving.tid)), 1),
            background=Work.of(Spans(others.start - origin, others.start - origin + others.cost), others.cost),
            background_threads=max(sum(cpu > NOTABLE_THREAD * busiest for cpu in by_thread), 1),
            phase=self._last_refills.get(group, 0) - origin,
        )
