"""Whether a log is of this trace at all. Its requests must lie nearer to the traced ones than they would by chance.

Chance is the same log turned round in time by a few arbitrary amounts. Each request is ranked among those decoys, and
an unrelated log ranks one half.
"""

import math
from collections.abc import Callable

import numpy as np

from tracer.arrays import tables
from tracer.logs import align
from tracer.logs.activity import BIN, RUNNING, SENDS, Activity
from tracer.model.limits import USUAL_PERIOD
from tracer.model.table import Column, Spans
from tracer.units import MS

FEWEST = 20  # requests; fewer prove nothing either way
MOST = 2000
TURNS = (0.137, 0.291, 0.419, 0.577, 0.731, 0.863)  # as shares of the log's length
RANK_DEVIATION = 12**-0.5
# Leads over one half. It takes many deviations, because the best of many offsets was chosen.
BY_CHANCE, LEAST_LEAD, CLEAR_LEAD = 4.5, 0.04, 0.15
CLOSE = 2 * MS
SAME_COUNT = 0.1
LIKE_ITS_LENGTH = 0.25  # how far a slow request's edges may lie from those in the log
MOST_OF_THE_SLOWEST = 0.6


def _some(spans: Spans) -> Spans:
    step = len(spans) // MOST + 1
    return Spans(spans.start[::step], spans.end[::step])


def _decoys(logged: Spans, grain: int) -> list[Spans]:
    first, grains = logged.end.min(), np.ptp(logged.end) // grain + 1
    ends = ((logged.end - first + math.ceil(turn * grains) * grain) % (grains * grain) + first for turn in TURNS)
    return [Spans(each - logged.length, each) for each in ends]


def _lead(logged: Spans, distance: Callable[[Spans], Column], grain: int = 1) -> float:
    by_chance, own = np.sort(np.concatenate([distance(each) for each in _decoys(logged, grain)])), distance(logged)
    nearer = (by_chance.searchsorted(own, "left") + by_chance.searchsorted(own, "right")) / 2
    lead = float(0.5 - nearer.mean() / len(by_chance))
    return lead if lead > BY_CHANCE * RANK_DEVIATION / len(own) ** 0.5 else 0


def from_nearest(times: Column, others: Column) -> Column:
    """How far each time is from the nearest of the others, which are in order."""
    after = others.searchsorted(times).clip(0, len(others) - 1)
    distances: Column = np.minimum(abs(others[after] - times), abs(others[(after - 1).clip(0)] - times))
    return distances


class Fitness:
    def __init__(self, activity: Activity, matcher: align.Matcher | None, is_servers_own: bool) -> None:
        """Only a matcher that has all the target's requests will do. A server's own log knows only their ends."""
        signs = activity.bins[SENDS if activity.bins[SENDS].any() else RUNNING]
        bins = activity.origin + BIN * np.flatnonzero(signs) + BIN // 2
        self._answers = np.sort(matcher.traced.end) if matcher else bins
        self._matcher, self._is_servers_own = matcher, is_servers_own

    def _by_end(self, logged: Spans) -> Column:
        return from_nearest(logged.end, self._answers)

    def _best_lead(self, logged: Spans, grain: int = 1) -> float:
        some, matcher = _some(logged), self._matcher
        by_both = _lead(some, lambda spans: matcher.match(spans)[1], grain) if matcher else 0
        return max(_lead(some, self._by_end, grain), by_both)

    def _has_the_slowest(self, logged: Spans, traced: Spans) -> bool:
        """Two runs on one schedule differ in little else."""
        during = tables.take(traced, (traced.start >= logged.start.min()) & (traced.end <= logged.end.max()))
        slowest = _some(tables.take(during, np.argsort(-during.length)[: len(during) // 10 + 1]))
        if self._is_servers_own:
            is_there = from_nearest(slowest.end, np.sort(logged.end)) < CLOSE
        else:
            network = max(np.median(logged.length) - np.median(during.length), 0) if len(during) else 0
            is_there = align.Matcher(logged).match(slowest)[1] < CLOSE + network + LIKE_ITS_LENGTH * slowest.length
        return bool(is_there.sum() >= MOST_OF_THE_SLOWEST * max(len(slowest), 1))

    def is_evident(self, logged: Spans, alignment: align.Alignment) -> bool:
        """Enough to overrule a clock. Any run under a limit has its rhythm, so the decoys keep that."""
        if len(logged) < FEWEST or not len(self._answers):
            return False
        if not self._matcher:
            return alignment.is_clear
        has_lead = self._best_lead(logged, USUAL_PERIOD) >= CLEAR_LEAD
        return has_lead and self._has_the_slowest(logged, self._matcher.traced)

    def is_plausible(self, logged: Spans) -> bool:
        """True also where the trace cannot tell."""
        if len(logged) < FEWEST or not len(self._answers):
            return len(logged) < FEWEST
        if self._best_lead(logged) > LEAST_LEAD:
            return True
        is_always_answering = bool(np.median(self._by_end(_decoys(_some(logged), 1)[0])) < CLOSE)
        if not self._matcher:
            return is_always_answering
        during = self._answers.searchsorted(logged.end.max(), "right") - self._answers.searchsorted(logged.end.min())
        if is_always_answering and (self._is_servers_own or abs(len(logged) - during) <= SAME_COUNT * during):
            return True
        return bool(np.percentile(self._matcher.match(_some(logged))[1], 90) < CLOSE)
