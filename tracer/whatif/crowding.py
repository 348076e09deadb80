"""A backlog can make each request dearer, as when threads fight over Python's lock. A higher limit ends that too."""

from dataclasses import replace

import numpy as np

from tracer.model.table import Column
from tracer.units import MS
from tracer.whatif.demand import Arrivals, Demand

CROWD = 2  # other requests in flight at its arrival
DEARER = 1.25  # a smaller difference may be chance
USUAL_SLEEP = 90  # as a percentile
FEWEST = 10  # requests on each side


def _as_leaders(amounts: Column, is_crowded: Column, is_leader: Column, noise: int) -> Column:
    """If those in a crowd clearly exceed its leaders, each gets the amount that has its rank among those."""
    crowded, leading = amounts[is_crowded], np.sort(amounts[is_leader])
    if min(len(crowded), len(leading)) < FEWEST:
        return amounts
    if not (np.percentile(crowded, (50, 75)) > DEARER * np.percentile(leading, (75, 90)) + noise).any():
        return amounts
    amounts = amounts.copy()
    amounts[is_crowded] = leading[np.argsort(np.argsort(crowded, kind="stable")) * len(leading) // len(crowded)]
    return amounts


def _credible_sleeps(requests: Arrivals) -> Column:
    """In a pool's backlog, a path can stray onto a thread that sleeps for reasons of its own. So an unusually long
    sleep counts only as far as it made its request slower than the quicker of the ordinary ones before and after it.
    """
    usual = int(np.percentile(requests.sleep, USUAL_SLEEP)) if len(requests) else 0
    is_unusual = (requests.sleep > DEARER * usual + MS) & (requests.throttled > 0)
    if not len(rows := np.flatnonzero(is_unusual)):
        return requests.sleep
    sleeps, ordinary, after = requests.sleep.copy(), requests.length[~is_unusual], np.cumsum(~is_unusual)[rows]
    theirs = np.minimum(ordinary.take(after - 1, mode="clip"), ordinary.take(after, mode="clip"))
    sleeps[rows] = (requests.length[rows] - theirs).clip(usual, sleeps[rows])
    return sleeps


def uncrowded(demand: Demand) -> Demand:
    """With the requests in a crowd as cheap as those that began it. The same object, if they are already.

    Requests of quiet times are no measure: they may be health checks, and the crowds real work.
    """
    requests = demand.requests
    ahead = np.arange(len(requests)) - np.searchsorted(np.sort(requests.end), requests.start, "right")
    is_crowded = (ahead >= CROWD) & (requests.throttled > 0)
    joined = requests.start[is_crowded]
    is_leader = (ahead < CROWD) & (joined.searchsorted(requests.end) > joined.searchsorted(requests.start))
    sleep = _as_leaders(_credible_sleeps(requests), is_crowded, is_leader, MS)
    tiers = [
        replace(each, costs=_as_leaders(each.costs, is_crowded & (each.costs > 0), is_leader & (each.costs > 0), 0))
        for each in demand.tiers
    ]
    if sleep is requests.sleep and all(new.costs is old.costs for new, old in zip(tiers, demand.tiers, strict=True)):
        return demand
    return replace(demand, requests=replace(requests, sleep=sleep), tiers=tiers)
