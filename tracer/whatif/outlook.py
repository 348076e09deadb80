"""What lifting a limit would win, and the smallest change that wins most of that."""

import math
from dataclasses import dataclass

from tracer.model.limits import USUAL_PERIOD
from tracer.model.whatif import Candidate
from tracer.whatif.predict import Predictor
from tracer.whatif.search import smallest, useful_limits

ENOUGH = 0.9  # of what lifting the limit would win
HEADROOM = 1.05  # the same work takes a little more CPU time in one run than in the next
STEPS = ((0.2, 0.01), (2, 0.05), (4, 0.1), (16, 0.5), (math.inf, 1))  # below each limit, what people round to


@dataclass(frozen=True)
class Outlook:
    unlimited: Candidate
    enough: Candidate | None  # None if it cannot be raised, only lifted


def _round_up(cpus: float) -> float:
    step = next(step for below, step in STEPS if cpus < below)
    return round(math.ceil(round(cpus / step, 6)) * step, 2)


def _round_limits(lowest: float, highest: float, ceiling: float) -> list[float]:
    limits = [lowest]
    while limits[-1] < min(highest, ceiling):
        limits.append(min(_round_up(limits[-1] * 1.001), ceiling))
    return limits


def outlook_of(predictor: Predictor) -> Outlook:
    """For a predictor that can promise. It is judged on p99 or, with no requests, on the time stalled."""
    (unlimited,) = predictor.candidates(predictor.settings([None], None, None))
    recorded, best = predictor.self_check.recorded, unlimited.latency_ns.p99 or 0
    most = best + (1 - ENOUGH) * ((recorded.latency_ns.p99 or recorded.stalled_ns) - best)

    def will_do(candidate: Candidate) -> bool:
        """At every phase."""
        return (candidate.latency_range_ns.p99 or candidate.stalled_range_ns or (0, 0))[1] <= most

    def enough(limits: list[float], period: int | None = None) -> Candidate | None:
        sparing = [each / HEADROOM for each in limits]
        if not (found := smallest(predictor, sparing, will_do, period)):
            return None
        limit = min(limits, key=lambda each: abs(each / HEADROOM - (found.cpus or 0)))
        return predictor.candidates(predictor.settings([limit], period, None))[0]

    limits = _round_limits(predictor.limits.cpus or 0, HEADROOM * useful_limits(predictor)[1], predictor.knob.ceiling)
    best_change = enough(limits[1:])
    if not best_change and len(limits) > 1:  # under a ceiling there may be no room to spare
        (best_change,) = predictor.candidates(predictor.settings(limits[-1:], None, None))
    if predictor.period < USUAL_PERIOD:  # a longer one lets the same limit take larger clumps
        lower = [each for each in limits if not best_change or each < (best_change.cpus or 0)]
        best_change = enough(lower, USUAL_PERIOD) or best_change
    return Outlook(unlimited, best_change)
