"""Requests by latency, with what each bucket's time was spent on."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.histogram import BUCKETS, Cells, Histogram, bucket_of, cells_of, compacted
from tracer.model.requests import Parts, Requests
from tracer.model.summary import LatencyFigures, UsualPercentiles
from tracer.model.table import Column

TAIL_SHARE = 0.01
SMALLEST_TAIL = 10  # with fewer, one odd request would decide the verdict
# The ranks, as shares, of the requests that speak for each percentile.
AROUND = UsualPercentiles(p50=(0.45, 0.55), p90=(0.88, 0.92), p99=(0.985, 0.995))


def shares_of(times: Parts[float]) -> Parts[float]:
    whole = sum(times)
    return Parts(*(time / whole for time in times)) if whole else Parts(1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Latencies:
    latency: Histogram
    parts: Column  # for each part, its sum in each bucket of latency
    held: Cells  # throttled time by culprit, in the same buckets
    own_cpu: Histogram  # of the requests for which it is known
    delayed: int  # how many were throttled at all

    @classmethod
    def of(cls, requests: Requests) -> "Latencies":
        latency, own_cpu = requests.length, requests.own_cpu[requests.own_cpu >= 0]
        buckets, held = bucket_of(latency), np.flatnonzero(requests.culprit > 0)
        culprits, places = np.unique(requests.culprit[held], return_inverse=True)
        return cls(
            latency=Histogram.of(latency, buckets),
            parts=np.array([np.bincount(buckets, part, BUCKETS) for part in requests.parts]),
            held=cells_of(culprits, places, buckets[held], requests.throttled[held]),
            own_cpu=Histogram.of(own_cpu, bucket_of(own_cpu)),
            delayed=int(np.count_nonzero(requests.throttled)),
        )

    def __add__(self, other: "Latencies") -> "Latencies":
        return Latencies(
            latency=self.latency + other.latency,
            parts=self.parts + other.parts,
            held=compacted(tables.concat(Cells, [self.held, other.held])) if len(other.held) else self.held,
            own_cpu=self.own_cpu + other.own_cpu,
            delayed=self.delayed + other.delayed,
        )

    @property
    def count(self) -> int:
        return self.latency.count

    @property
    def p99(self) -> int | None:
        return self.latency.percentiles().p99

    @property
    def tail_size(self) -> float:
        return min(max(TAIL_SHARE * self.count, SMALLEST_TAIL), self.count)

    def _tail_weights(self) -> Column:
        return self.latency.weights(self.count - self.tail_size, self.count)

    def _means(self, weights: Column) -> Parts[float]:
        return Parts(*(self.parts * weights).sum(axis=1).tolist())

    def tail(self) -> Parts[float]:
        """The average request in the tail."""
        return self._means(self._tail_weights())

    def tail_held_by(self) -> dict[int, int]:
        """That request's throttled time, by the group that was most to blame."""
        return runs.totals(self.held.group, np.ceil(self.held.sum * self._tail_weights()[self.held.bucket]))

    def figures(self) -> LatencyFigures:
        def between(ranks: tuple[float, float]) -> Parts[float]:
            return self._means(self.latency.weights(ranks[0] * self.count, ranks[1] * self.count))

        tail, every = self.tail(), between((0, 1))
        return LatencyFigures(
            count=self.count,
            delayed_by_throttle=self.delayed,
            latency_ns=self.latency.percentiles(),
            tail=shares_of(tail),
            overall=shares_of(every),
            mean_ns=Parts(*map(round, every)),
            tail_mean_ns=Parts(*map(round, tail)),
            around=UsualPercentiles(*(shares_of(between(each)) for each in (AROUND.p50, AROUND.p90, AROUND.p99))),
        )


NO_LATENCIES = Latencies.of(tables.empty(Requests))
