"""Finds the smallest limit that will do."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tracer.model.whatif import Candidate
from tracer.whatif.predict import Predictor

POINTS = 8  # limits that are tried at once
SMALLEST_LIMIT = 0.01
NOTABLE_BACKGROUND = 0.01  # of the requests' work


def useful_limits(predictor: Predictor) -> tuple[float, float]:
    """From the average use to all that the threads could use."""
    demand, load = predictor.demand, predictor.load
    has_background = load.background.total > NOTABLE_BACKGROUND * load.work.total
    threads = math.ceil(load.parallelism) * bool(load.work.total) + has_background * load.background_threads
    return max(load.total / max(demand.duration, 1), SMALLEST_LIMIT), min(max(threads, 1), demand.cpus)


def smallest(
    predictor: Predictor,
    limits: Sequence[float],
    will_do: Callable[[Candidate], bool],
    period: int | None = None,
    burst: int | None = None,
) -> Candidate | None:
    """`limits` rise. Each round goes on from the highest that failed, since a higher one can do worse than a lower."""
    found = None
    while limits:
        places = sorted({round(each) for each in np.linspace(0, len(limits) - 1, POINTS).tolist()})
        tried = predictor.candidates(predictor.settings([limits[place] for place in places], period, burst))
        passing = max((index + 1 for index, each in enumerate(tried) if not will_do(each)), default=0)
        if passing == len(tried):
            break
        found, limits = tried[passing], limits[places[passing - 1] + 1 : places[passing]] if passing else []
    return found
