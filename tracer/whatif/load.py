"""The part of a demand that lies under one limit."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.table import Column, Spans, Table
from tracer.reconstruct.cgroups import CgroupTree
from tracer.units import MS
from tracer.whatif.demand import Demand
from tracer.whatif.unlimited import Schedule, Visits
from tracer.whatif.work import Work

NOTABLE_THREAD = 0.05  # of the busiest one's CPU time; a thread that uses less adds no parallelism
REAL_SLEEP = MS  # a request that is away for less ends in the same breath as its work


@dataclass(frozen=True)
class Claims(Table):
    """A row for each request."""

    level: Column  # its work here is done when this much of the requests' is; 0 if it has none
    done: Column  # when that would be, with no limit
    end: Column  # and when the request would end
    returns: Column  # boolean: it needs a CPU here once more, to answer


@dataclass(frozen=True)
class Load:
    claims: Claims
    work: Work  # of the requests, with no limit
    arrivals: Column  # of those that have any, in order
    parallelism: float
    background: Work
    background_threads: int

    @property
    def total(self) -> float:
        return self.work.total + self.background.total


def load_under(group: int, demand: Demand, schedule: Schedule, cgroups: CgroupTree) -> Load:
    own = [number for number, tier in enumerate(demand.tiers) if group in cgroups.lineage(tier.group)]
    visits = tables.concat(Visits, (schedule.visits[number] for number in own))
    work, done = Work.of(visits, visits.cost), np.zeros(len(demand.requests))
    np.maximum.at(done, visits.request, visits.end)
    # A later tier's time is away from here only for the tier that requests enter by, which sends the response.
    away = schedule.ends - done if 0 in own else demand.requests.sleep
    jobs = tables.take(demand.background, cgroups.is_under(demand.background.group, group))
    by_thread = runs.totals(jobs.tid, jobs.cost).values()
    busiest = max(by_thread, default=0)
    return Load(
        claims=Claims(work.at(done), done, schedule.ends, (done > 0) & (away > REAL_SLEEP)),
        work=work,
        arrivals=demand.requests.start[done > 0].astype(float),
        parallelism=min(sum(demand.tiers[number].parallelism for number in own), demand.cpus) or 1.0,
        background=Work.of(Spans(jobs.start, jobs.start + jobs.cost), jobs.cost),
        background_threads=max(sum(cpu > NOTABLE_THREAD * busiest for cpu in by_thread), 1),
    )
