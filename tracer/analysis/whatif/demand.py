"""The work in a recording, as it would have come with no limit in its way."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from tracer import tables
from tracer.analysis.evidence import Evidence
from tracer.analysis.history import MEMORY
from tracer.analysis.intervals import Intervals, lengths, union
from tracer.analysis.pipeline import Step
from tracer.analysis.policies import is_exempt
from tracer.errors import CgtraceError
from tracer.records import C
from tracer.tables import Array, Table
from tracer.units import MS

MOST_ROWS = 3_000_000
REQUEST = ("start", "end", "own_cpu", "throttled", "blocked", "reader", "sender", "listener")
NOTABLE_THREAD = 0.05


@dataclass(frozen=True)
class Work:
    """Cumulative CPU time, as a line through these points."""

    times: Array
    levels: Array

    @classmethod
    def of(cls, starts: Array, ends: Array, costs: Array) -> "Work":
        edges, rates = np.concatenate(([0], starts, ends)).astype(float), costs / np.maximum(ends - starts, 1)
        order = np.argsort(edges, kind="stable")
        running = np.cumsum(np.concatenate(([0], rates, -rates))[order]).round(6).clip(0)
        return cls(edges[order], np.append(0, np.cumsum(running[:-1] * np.diff(edges[order]))))

    def at(self, times: Array) -> Array:
        levels: Array = np.interp(times, self.times, self.levels)
        return levels


@dataclass(frozen=True)
class Demand:
    """Times count from the start of the span."""

    duration: int
    cpus: int
    requests: Table  # by arrival, with the `cost` of each
    serving_threads: int
    background: Work
    background_threads: int

    def unhindered(self, parallelism: float) -> tuple[Array, Array]:
        """When each request's work would begin and end, first come first served."""
        free, begins, ends, busy_until = [0.0] * math.ceil(parallelism), [], [], 0.0
        contended = len(free) / parallelism  # workers that cannot all run at once slow one another
        for arrival, cost in tables.rows(self.requests, "start", "cost"):
            begin = arrival if arrival > free[0] else free[0]
            end = begin + (cost * contended if begin < busy_until else cost)
            heapq.heapreplace(free, end)
            begins.append(begin)
            ends.append(end)
            busy_until = end if end > busy_until else busy_until
        return np.array(begins, float), np.array(ends, float)


class DemandCollector:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._pipeline = evidence, evidence.pipeline
        self._requests = [tables.empty(*REQUEST)]
        self._jobs = [tables.empty("tid", "group", "is_target", "is_exempt", "start", "cost")]
        self._rows = 0
        self.last_refills: dict[int, int] = {}

    def add(self, step: Step) -> None:
        """A job is a thread's CPU time from one wake-up on, whatever delayed it."""
        running, refills = step.running, step.chunk.tables["period"]
        since = np.maximum(running["start"] - MEMORY, self._pipeline.start)
        woke = self._pipeline.history.wakes.last_start(running["tid"], since, running["start"])
        first = np.flatnonzero(tables.changes(running["spell"]) | tables.changes(woke // MS))
        if len(first):
            spells = tables.take(step.spells, running["spell"][first])
            job = {"tid": running["tid"][first], "group": spells["group"], "is_target": spells["role"] == C.ROLE_TARGET}
            job["is_exempt"] = is_exempt(spells["policy"])
            self._jobs.append(job | {"start": woke[first], "cost": np.add.reduceat(lengths(running), first)})
        self._requests.append(tables.pick(step.requests, *REQUEST))
        self.last_refills |= dict(tables.rows(refills, "group", "ts"))
        self._rows += len(first) + tables.size(step.requests)
        if self._rows > MOST_ROWS:
            raise CgtraceError(
                f"whatif replays at most {MOST_ROWS:,} requests and wake-ups; narrow it with --from and --to"
            )

    def _is_for_requests(self, jobs: Table, requests: Table) -> Array:
        """Marks the jobs of threads that read or send, or that wake only while a request is in flight."""
        in_flight = Intervals.of(union(requests["start"], requests["end"]))
        tids, thread = np.unique(jobs["tid"], return_inverse=True)
        is_during = in_flight.covered(0, jobs["start"], jobs["start"] + 1) > 0
        share = np.bincount(thread, jobs["cost"] * is_during) / np.maximum(np.bincount(thread, jobs["cost"]), 1)
        is_serving = np.isin(tids, requests["reader"]) | np.isin(tids, requests["sender"])
        marked: Array = (is_serving | (share > 0.97))[thread] & (jobs["is_target"] > 0)
        return marked

    def demand(self, group: int) -> Demand:
        origin, requests, jobs = self._pipeline.start, tables.concat(self._requests), tables.concat(self._jobs)
        requests = self._evidence.sockets.without_multiplexed(requests)
        requests = tables.take(requests, np.argsort(requests["start"], kind="stable"))
        if np.isin(np.append(requests["reader"], requests["sender"]), jobs["tid"][jobs["is_exempt"] > 0]).any():
            raise CgtraceError(
                "no limit can be replayed: the kernel applies none to the real-time or sched_ext threads that served "
                "these requests; record them under the normal policy"
            )
        jobs = tables.take(jobs, self._evidence.catalog.is_under(jobs["group"], group) & (jobs["is_exempt"] == 0))
        jobs = tables.take(jobs, np.lexsort((jobs["start"], jobs["tid"])))
        first = np.flatnonzero(tables.changes(jobs["tid"]) | tables.changes(jobs["start"]))  # chunks split a long job
        jobs = tables.take(jobs, first) | {"cost": np.add.reduceat(jobs["cost"], first) if len(first) else first}
        is_for_requests = self._is_for_requests(jobs, requests)
        serving, others = tables.take(jobs, is_for_requests), tables.take(jobs, ~is_for_requests)
        # Polling, hand-offs and the like belong to no one request, so all share them.
        overhead = max(serving["cost"].sum() - requests["own_cpu"].sum(), 0) // max(tables.size(requests), 1)
        requests |= {"cost": requests["own_cpu"] + overhead + 1} | {
            edge: requests[edge] - origin for edge in ("start", "end")
        }
        by_thread = tables.totals(others["tid"], others["cost"]).values()
        busiest = max(by_thread, default=0)
        return Demand(
            duration=self._evidence.duration,
            cpus=max(self._evidence.header.cpus, 1),
            requests=requests,
            serving_threads=max(len(np.unique(serving["tid"])), 1),
            background=Work.of(others["start"] - origin, others["start"] - origin + others["cost"], others["cost"]),
            background_threads=max(sum(cpu > NOTABLE_THREAD * busiest for cpu in by_thread), 1),
        )
