"""Percentiles within 1%, in bounded memory. Each bucket keeps its sum, and stands for its mean."""

import math
from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.summary import Percentiles
from tracer.model.table import Column, Table

BUCKETS_PER_E = 128  # each is 0.8% wider than the last
BUCKETS = 32 * BUCKETS_PER_E  # up to e**32 ns, which is 22 hours
ROUNDING = 1e-9  # so that 99% of 100 is rank 99, not 99.00000001
NOT_MEASURED: Percentiles[int | None] = Percentiles(None, None, None, None)


def bucket_of(values: Column) -> Column:
    logs = np.maximum(values.astype(np.float32), 1)
    np.log(logs, out=logs)
    logs *= BUCKETS_PER_E
    buckets: Column = np.minimum(logs, BUCKETS - 1).astype(np.int64)
    return buckets


def exact_percentiles(values: Column) -> Percentiles[int | None]:
    if not len(values):
        return NOT_MEASURED
    ranked = np.sort(values)
    return Percentiles(*(int(ranked[math.ceil(len(ranked) * percent / 100) - 1]) for percent in (50, 90, 99, 100)))


@dataclass(frozen=True)
class Histogram:
    counts: Column
    sums: Column
    max: int

    @classmethod
    def of(cls, values: Column, buckets: Column) -> Histogram:
        counts, sums = np.bincount(buckets, minlength=BUCKETS), np.bincount(buckets, values, BUCKETS)
        return cls(counts, sums, int(values.max(initial=0)))

    def __add__(self, other: Histogram) -> Histogram:
        return Histogram(self.counts + other.counts, self.sums + other.sums, max(self.max, other.max))

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def percentiles(self) -> Percentiles[int | None]:
        if not (count := self.count):
            return NOT_MEASURED
        p50, p90, p99 = (self.at_rank(int(rank_of(np.array(count), each))) for each in (50, 90, 99))
        return Percentiles(p50, p90, p99, self.max)

    def at_rank(self, rank: int) -> int:
        bucket = np.searchsorted(np.cumsum(self.counts), rank)
        return round(float(self.sums[bucket] / self.counts[bucket]))

    def weights(self, low_rank: float, high_rank: float) -> Column:
        """What to multiply each bucket's sum by, to get the mean over the values ranked between the two."""
        through = np.cumsum(self.counts)
        inside = (np.minimum(through, high_rank) - np.maximum(through - self.counts, low_rank)).clip(0)
        weights: Column = inside / np.maximum(self.counts, 1) / max(inside.sum(), ROUNDING)
        return weights


def rank_of(counts: Column, percent: int) -> Column:
    ranks: Column = np.maximum(np.ceil(counts * percent / 100 - ROUNDING), 1)
    return ranks


@dataclass(frozen=True)
class Cells(Table):
    """Many groups' histograms, with a row only for each bucket that is in use."""

    group: Column
    bucket: Column
    count: Column
    sum: Column


def cells_of(groups: Column, places: Column, buckets: Column, amounts: Column) -> Cells:
    """Adds up the amounts by bucket and group. Each amount's group is given as a place in `groups`."""
    keys = buckets if len(groups) == 1 else places * BUCKETS + buckets
    if len(groups) * BUCKETS > 4 * len(keys):  # a full histogram for each would be mostly empty
        return compacted(Cells(groups[places], buckets, np.ones_like(buckets), amounts))
    counts = np.bincount(keys)
    used = np.flatnonzero(counts)
    return Cells(groups[used // BUCKETS], used % BUCKETS, counts[used], runs.sum_by(keys, amounts)[used])


def compacted(cells: Cells) -> Cells:
    """One row for each group and bucket, in that order."""
    keys, index = np.unique(cells.group * BUCKETS + cells.bucket, return_inverse=True)
    return Cells(keys // BUCKETS, keys % BUCKETS, runs.sum_by(index, cells.count), runs.sum_by(index, cells.sum))


class GroupHistograms:
    """Gathers cells. Compacting only when they have doubled keeps the cost linear."""

    def __init__(self) -> None:
        self._parts: list[Cells] = []
        self._room = BUCKETS

    def add(self, cells: Cells) -> None:
        if len(cells):
            self._parts.append(cells)
            self._room -= len(cells)
        if self._room < 0:
            self.cells()

    def cells(self) -> Cells:
        whole = compacted(tables.concat(Cells, self._parts))
        self._parts, self._room = [whole], len(whole) + BUCKETS
        return whole
