"""Whether a log is of this trace at all. Its requests must lie nearer to the traced ones than they would by chance.

Chance is the same log turned round in time by a few arbitrary amounts. Each request is ranked among those decoys, and
an unrelated log ranks one half.
"""

from collections.abc import Callable

import numpy as np

from tracer.logs import align
from tracer.logs.activity import BIN, RUNNING, SENDS
from tracer.logs.traced import Traced
from tracer.model.table import Column, Spans
from tracer.units import MS

FEWEST = 20  # requests; fewer prove nothing either way
MOST = 2000
TURNS = (0.137, 0.291, 0.419, 0.577, 0.731, 0.863)  # as shares of the log's length
RANK_DEVIATION = 12**-0.5
# Above one half. It is many deviations because the best of many offsets was taken; a log of ten replicas has the least.
BY_CHANCE, LEAST_LEAD = 4.5, 0.04
CLOSE = 2 * MS
SAME_COUNT = 0.1


def _decoys(logged: Spans) -> list[Spans]:
    first, length = logged.end.min(), np.ptp(logged.end) + 1
    ends = ((logged.end - first + round(turn * length)) % length + first for turn in TURNS)
    return [Spans(each - logged.length, each) for each in ends]


def _beats_chance(logged: Spans, distance: Callable[[Spans], Column]) -> bool:
    by_chance, own = np.sort(np.concatenate([distance(each) for each in _decoys(logged)])), distance(logged)
    nearer = (by_chance.searchsorted(own, "left") + by_chance.searchsorted(own, "right")) / 2
    return bool(0.5 - nearer.mean() / len(by_chance) > max(BY_CHANCE * RANK_DEVIATION / len(own) ** 0.5, LEAST_LEAD))


def fits(logged: Spans, traced: Traced, matcher: align.Matcher | None, is_servers_own: bool) -> bool:
    """True also where the trace cannot tell."""
    activity = traced.activity
    signs = activity.bins[SENDS if activity.bins[SENDS].any() else RUNNING]
    bins = activity.origin + BIN * np.flatnonzero(signs) + BIN // 2
    answers, count = np.sort(matcher.traced.end) if matcher else bins, len(logged)
    if count < FEWEST or not len(answers):
        return count < FEWEST
    step = count // MOST + 1
    logged = Spans(logged.start[::step], logged.end[::step])

    def from_an_answer(spans: Spans) -> Column:
        """A server's own log knows only the end."""
        after = answers.searchsorted(spans.end).clip(0, len(answers) - 1)
        return np.minimum(abs(answers[after] - spans.end), abs(answers[(after - 1).clip(0)] - spans.end))

    if _beats_chance(logged, from_an_answer):
        return True
    is_always_answering = bool(np.median(from_an_answer(_decoys(logged)[0])) < CLOSE)
    if not matcher:
        return is_always_answering
    if _beats_chance(logged, lambda spans: matcher.match(spans)[1]):
        return True
    during = answers.searchsorted(logged.end.max(), "right") - answers.searchsorted(logged.end.min())
    if is_always_answering and (is_servers_own or abs(count - during) <= SAME_COUNT * during):
        return True
    return bool(np.percentile(matcher.match(logged)[1], 90) < CLOSE)
