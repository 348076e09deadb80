"""Requests by latency, with what each bucket's time was spent on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.histogram import BUCKETS, Cells, Histogram, bucket_of, cells_of, compacted
from tracer.measure.bounds import Bounds, bounds_of
from tracer.model.requests import PARTS, Amounts, Breakdown, Delays, Ending, Parts, Requests
from tracer.model.summary import UsualPercentiles
from tracer.model.table import Column

TAIL_SHARE = 0.01
SMALLEST_TAIL = 10  # with fewer, one odd request would decide the verdict
# The ranks, as shares, of the requests that speak for each percentile.
AROUND = UsualPercentiles(p50=(0.45, 0.55), p90=(0.88, 0.92), p99=(0.985, 0.995))
KEY_BITS = 40  # a cell's group is a Measure, above a key


class Measure(IntEnum):
    """What a histogram adds up. All but the last are in buckets of latency."""

    LATENCY = 0  # by Ending
    PART = 1  # by its place in PARTS
    DOUBTFUL = 2
    HELD = 3  # by the group whose limit it was
    ASLEEP = 4  # by reason
    OWN_CPU = 5  # by group, in buckets of its own


def shares_of(times: Parts[float]) -> Parts[float]:
    whole = sum(times)
    return Parts(*(time / whole for time in times)) if whole else Parts(1.0, 0.0, 0.0, 0.0)


def _cells(measure: Measure, keys: Column | int, buckets: Column, amounts: Column) -> Cells:
    if not amounts.any() and measure != Measure.LATENCY:
        return tables.empty(Cells)
    keys = np.atleast_1d(keys)
    distinct, places = (keys[:1], buckets) if (keys == keys[:1]).all() else np.unique(keys, return_inverse=True)
    return cells_of(
        measure << KEY_BITS | distinct, places if len(distinct) > 1 else np.zeros_like(buckets), buckets, amounts
    )


def coarse_breakdown(requests: Requests) -> Breakdown:
    """For requests that have no path: all of each part goes to its main group."""
    held, known = np.flatnonzero(requests.culprit > 0), np.flatnonzero((requests.own_cpu >= 0) & (requests.group > 0))
    own = tables.take(Delays(requests.start, requests.end, requests.culprit, requests.start, requests.throttled), held)
    costs = Amounts(known, requests.group[known], requests.own_cpu[known])
    return Breakdown(replace(own, request=held), tables.empty(Amounts), costs)


def narrowed(breakdown: Breakdown, rows: Column, count: int) -> Breakdown:
    """For only these rows of `count` requests, numbered anew."""
    number = np.full(count, -1)
    number[rows] = np.arange(len(rows))
    renumbered = (replace(each, request=number[each.request]) for each in vars(breakdown).values())
    return Breakdown(*(tables.take(each, each.request >= 0) for each in renumbered))


@dataclass(frozen=True)
class Latencies:
    """Only the buckets that are in use take room, so a port with few requests is small."""

    cells: Cells
    longest: int
    delayed: int  # how many were throttled at all

    @classmethod
    def of(cls, requests: Requests, breakdown: Breakdown) -> Latencies:
        latency, delays, sleeps, costs = requests.length, breakdown.delays, breakdown.sleeps, breakdown.costs
        buckets = bucket_of(latency)
        cells = [
            _cells(Measure.LATENCY, requests.ending, buckets, latency),
            *(_cells(Measure.PART, place, buckets, part) for place, part in enumerate(requests.parts)),
            _cells(Measure.DOUBTFUL, 0, buckets, requests.doubtful.clip(0)),
            _cells(Measure.HELD, delays.group, buckets[delays.request], delays.amount),
            _cells(Measure.ASLEEP, sleeps.key, buckets[sleeps.request], sleeps.amount),
            _cells(Measure.OWN_CPU, costs.key, bucket_of(costs.amount), costs.amount),
        ]
        return cls(tables.concat(Cells, cells), int(latency.max(initial=0)), int(np.count_nonzero(requests.throttled)))

    @classmethod
    def together(cls, each: list[Latencies]) -> Latencies:
        cells = compacted(tables.concat(Cells, (one.cells for one in each)))
        return cls(cells, max((one.longest for one in each), default=0), sum(one.delayed for one in each))

    def _of(self, measure: Measure) -> Cells:
        cells = tables.take(self.cells, self.cells.group >> KEY_BITS == measure)
        return replace(cells, group=cells.group & (1 << KEY_BITS) - 1)

    def _histogram(self, measure: Measure, is_wanted: Callable[[Column], Column]) -> Histogram:
        cells = self._of(measure)
        cells = tables.take(cells, is_wanted(cells.group))
        counts, sums = runs.sum_by(cells.bucket, cells.count, BUCKETS), np.bincount(cells.bucket, cells.sum, BUCKETS)
        top = int(cells.bucket.max(initial=0))
        return Histogram(counts, sums, round(sums[top] / max(counts[top], 1)))

    @cached_property
    def every(self) -> Histogram:
        """The incomplete ones too, each at its lower bound."""
        return replace(self._histogram(Measure.LATENCY, lambda ending: ending >= 0), max=self.longest)

    @cached_property
    def bounds(self) -> Bounds:
        whole = self._histogram(Measure.LATENCY, lambda ending: ending == Ending.WHOLE)
        return bounds_of(self.every, whole, self._histogram(Measure.LATENCY, lambda ending: ending == Ending.ABANDONED))

    def own_cpu(self, is_wanted: Callable[[Column], Column]) -> Histogram:
        """What each request used in each of the groups that are wanted."""
        return self._histogram(Measure.OWN_CPU, is_wanted)

    def mean_own_cpu(self) -> dict[int, float]:
        cells = self._of(Measure.OWN_CPU)
        return {group: time / self.total for group, time in runs.totals(cells.group, cells.sum).items()}

    @cached_property
    def _by_ending(self) -> dict[int, int]:
        cells = self._of(Measure.LATENCY)
        return runs.totals(cells.group, cells.count)

    @property
    def total(self) -> int:
        return sum(self._by_ending.values())

    @property
    def count(self) -> int:
        """Those that were timed whole."""
        return self._by_ending.get(Ending.WHOLE, 0)

    @property
    def p99(self) -> int | None:
        return self.bounds.lower.p99

    @property
    def tail_size(self) -> float:
        return min(max(TAIL_SHARE * self.total, SMALLEST_TAIL), self.total)

    @cached_property
    def _parts(self) -> Column:
        """For each part, its sum in each bucket."""
        cells = self._of(Measure.PART)
        return np.bincount(cells.group * BUCKETS + cells.bucket, cells.sum, len(PARTS) * BUCKETS).reshape(
            len(PARTS), -1
        )

    def _tail_weights(self) -> Column:
        return self.every.weights(self.total - self.tail_size, self.total)

    def _means(self, weights: Column) -> Parts[float]:
        return Parts(*(self._parts * weights).sum(axis=1).tolist())

    def between(self, low_share: float, high_share: float) -> Parts[float]:
        """The average request among those between two ranks."""
        return self._means(self.every.weights(low_share * self.total, high_share * self.total))

    def tail(self) -> Parts[float]:
        """The average request in the tail."""
        return self._means(self._tail_weights())

    def in_tail(self, measure: Measure) -> dict[int, float]:
        """The same, by key."""
        cells = self._of(measure)
        keys, index = np.unique(cells.group, return_inverse=True)
        means = np.bincount(index, cells.sum * self._tail_weights()[cells.bucket])
        return {key: mean for key, mean in tables.rows(keys, means) if mean}


NO_LATENCIES = Latencies(tables.empty(Cells), 0, 0)
