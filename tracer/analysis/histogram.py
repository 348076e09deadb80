"""Percentiles within 1%, in fixed memory."""

import math

import numpy as np

from tracer.tables import Array, Json

BUCKETS_PER_E = 128  # each is 0.8% wider than the last
BUCKETS = 32 * BUCKETS_PER_E


def bucket_of(values: Array) -> Array:
    logs = np.log(np.maximum(values, 1).astype(np.float32)) * BUCKETS_PER_E
    buckets: Array = np.minimum(logs.astype(np.int64), BUCKETS - 1)
    return buckets


def exact_percentiles(values: Array, *percents: int) -> Json:
    ranked = np.sort(values)
    return {f"p{p}": int(ranked[math.ceil(len(ranked) * p / 100) - 1]) if len(ranked) else None for p in percents}


class Histogram:
    """Besides its own sum, each bucket can hold sums of other quantities, by name."""

    def __init__(self) -> None:
        self.counts, self.sums = np.zeros(BUCKETS), np.zeros(BUCKETS)
        self.extras: dict[str | int, Array] = {}
        self.max = 0

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def add(self, values: Array, extras: dict[str | int, Array] | None = None) -> None:
        buckets = bucket_of(values)
        self.counts += np.bincount(buckets, minlength=BUCKETS)
        self.sums += np.bincount(buckets, values, BUCKETS)
        self.max = max(self.max, int(values.max(initial=0)))
        for name, amounts in (extras or {}).items():
            self.extras[name] = self.extras.get(name, 0) + np.bincount(buckets, amounts, BUCKETS)

    def __add__(self, other: "Histogram") -> "Histogram":
        both = Histogram()
        both.counts, both.sums = self.counts + other.counts, self.sums + other.sums
        both.max = max(self.max, other.max)
        for name, amounts in (*self.extras.items(), *other.extras.items()):
            both.extras[name] = both.extras.get(name, 0) + amounts
        return both

    def at_rank(self, rank: float) -> int:
        bucket = np.searchsorted(np.cumsum(self.counts), min(max(math.ceil(rank - 1e-9), 1), self.count))
        return round(float(self.sums[bucket] / self.counts[bucket]))

    def percentiles(self, *percents: int) -> Json:
        found = {f"p{p}": self.at_rank(self.count * p / 100) if self.count else None for p in percents}
        return found | {"max": self.max if self.count else None}

    def means(self, low_rank: float, high_rank: float) -> dict[str | int, float]:
        """The mean of each extra over the values ranked between the two."""
        through = np.cumsum(self.counts)
        inside = (np.minimum(through, high_rank) - np.maximum(through - self.counts, low_rank)).clip(0)
        weights = inside / np.maximum(self.counts, 1) / max(inside.sum(), 1e-9)
        return {name: float((amounts * weights).sum()) for name, amounts in self.extras.items()}
