"""When each request's work would be done with no limit at all: tier after tier, first come first served."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from tracer.arrays import tables
from tracer.model.sched import NO_GROUP
from tracer.model.table import Column, Spans
from tracer.whatif.demand import Demand, Tier


@dataclass(frozen=True)
class Visits(Spans):
    """The requests' turns on the CPU in one tier."""

    request: Column  # its row
    cost: Column


@dataclass(frozen=True)
class Schedule:
    visits: list[Visits]  # by tier
    ends: Column  # of each request


def _served(tier: Tier, arrivals: Column, costs: Column, sleeps: Column) -> Spans:
    """Each needs a CPU and, in a pool, also a worker, which it keeps through its sleep."""
    cpus, workers = [0.0] * math.ceil(tier.parallelism), [0.0] * (tier.workers or 0)  # when each is free
    contended = len(cpus) / tier.parallelism  # threads that cannot all run at once slow one another
    begins, ends, busy_until = [], [], 0.0
    for arrival, cost, sleep in tables.rows(arrivals, costs, sleeps):
        begin = arrival if arrival > cpus[0] else cpus[0]
        if workers and workers[0] > begin:
            begin = workers[0]
        end = begin + (cost * contended if begin < busy_until else cost)
        heapq.heapreplace(cpus, end)
        if workers:
            heapq.heapreplace(workers, end + sleep)
        begins.append(begin)
        ends.append(end)
        busy_until = end if end > busy_until else busy_until
    return Spans(np.array(begins, float), np.array(ends, float))


def _wait_for_host(demand: Demand, worked_until: Column) -> Column:
    """Tiers that could each keep up may together need more CPUs than there are."""
    nothing = np.zeros(len(worked_until))
    if len(demand.tiers) < 2 or sum(each.parallelism for each in demand.tiers) <= demand.cpus:
        return nothing
    costs = np.sum([each.costs for each in demand.tiers], axis=0)
    host = Tier(NO_GROUP, costs, demand.parallelism, None)
    wait: Column = (_served(host, demand.requests.start, costs, nothing).end - worked_until).clip(0)
    return wait


def schedule_of(demand: Demand) -> Schedule:
    times, sleeps, visits = demand.requests.start.astype(float), demand.requests.sleep.copy(), []
    for tier in demand.tiers:
        rows = np.flatnonzero(tier.costs)
        rows = rows[np.argsort(times[rows], kind="stable")]
        turns = _served(tier, times[rows], tier.costs[rows], sleeps[rows])
        visits.append(Visits(turns.start, turns.end, rows, tier.costs[rows]))
        times[rows] = turns.end
        if tier.workers:
            times[rows], sleeps[rows] = turns.end + sleeps[rows], 0
    return Schedule(visits, times + sleeps + _wait_for_host(demand, times + sleeps - demand.requests.sleep))
