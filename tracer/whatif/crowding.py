"""A backlog can make each request dearer, as when threads fight over Python's lock. A higher limit ends that too."""

from dataclasses import replace

import numpy as np

from tracer.model.table import Column
from tracer.units import MS
from tracer.whatif.demand import Demand

CROWD = 2  # other requests in flight at its arrival
DEARER = 1.25  # a smaller difference may be chance
FEWEST = 10  # requests on each side


def _as_alone(amounts: Column, is_crowded: Column, is_alone: Column, noise: int) -> Column:
    """If those in a crowd clearly exceed the others, each gets the amount that has its rank among those."""
    crowded, alone = amounts[is_crowded], np.sort(amounts[is_alone])
    if min(len(crowded), len(alone)) < FEWEST:
        return amounts
    if not (np.percentile(crowded, (50, 75)) > DEARER * np.percentile(alone, (75, 90)) + noise).any():
        return amounts
    amounts = amounts.copy()
    amounts[is_crowded] = alone[np.argsort(np.argsort(crowded, kind="stable")) * len(alone) // len(crowded)]
    return amounts


def uncrowded(demand: Demand) -> Demand:
    """With the requests that a stall put in a crowd as cheap as the others. The same object, if they are already."""
    requests = demand.requests
    ahead = np.arange(len(requests)) - np.searchsorted(np.sort(requests.end), requests.start, "right")
    is_alone, is_crowded = ahead < CROWD, (ahead >= CROWD) & (requests.throttled > 0)
    sleep = _as_alone(requests.sleep, is_crowded, is_alone, MS)
    tiers = [
        replace(each, costs=_as_alone(each.costs, is_crowded & (each.costs > 0), is_alone & (each.costs > 0), 0))
        for each in demand.tiers
    ]
    if sleep is requests.sleep and all(new.costs is old.costs for new, old in zip(tiers, demand.tiers, strict=True)):
        return demand
    return replace(demand, requests=replace(requests, sleep=sleep), tiers=tiers)
