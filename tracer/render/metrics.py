"""The counters as Prometheus metrics."""

from collections.abc import Iterator
from threading import Lock

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tracer.capture.counters import BURST_EDGES, WAIT_EDGES, Counters, Watched
from tracer.tables import Array
from tracer.units import SECOND

MOST_CGROUPS = 1000
# Powers of two fall exactly on the edges of the kernel's buckets.
WAIT_BOUNDS = [1 << bits for bits in range(13, 31, 2)]
BURST_BOUNDS = [1 << bits for bits in range(21, 31)]


def _buckets(counts: Array, edges: Array, bounds: list[int]) -> list[tuple[str, float]]:
    through = np.cumsum(counts)
    below = [(repr(bound / SECOND), float(through[np.searchsorted(edges, bound) - 1])) for bound in bounds]
    return [*below, ("+Inf", float(through[-1]))]


class CgroupCollector(Collector):
    def __init__(self, counters: Counters) -> None:
        self._counters, self._lock = counters, Lock()

    def poll(self) -> list[Watched]:
        with self._lock:
            self._counters.poll()
            return list(self._counters.groups.values())

    def collect(self) -> Iterator[Metric]:
        groups = sorted(self.poll(), key=lambda each: (not each.limits.quota, each.path.count("/"), each.path))
        label = ["cgroup"]
        limit = GaugeMetricFamily("cgtrace_cpu_limit_cores", "Quota divided by period.", labels=label)
        cpu = CounterMetricFamily("cgtrace_cpu_seconds", "Time on CPU, descendants included.", labels=label)
        throttled = CounterMetricFamily(
            "cgtrace_throttled_seconds", "Throttles by its own limit, summed over CPUs.", labels=label
        )
        stalled = CounterMetricFamily(
            "cgtrace_stalled_seconds", "Wall-clock time in bursts of its own limit.", labels=label
        )
        bursts = HistogramMetricFamily("cgtrace_burst_seconds", "Length of each burst.", labels=label)
        waits = HistogramMetricFamily("cgtrace_runqueue_seconds", "Run-queue waits, throttling left out.", labels=label)
        for group in groups[:MOST_CGROUPS]:
            name, totals = [group.path], group.totals
            cpu.add_metric(name, float(totals["cpu"] / SECOND))
            waits.add_metric(name, _buckets(totals["waits"], WAIT_EDGES, WAIT_BOUNDS), float(totals["waited"] / SECOND))
            if group.limits.quota:
                limit.add_metric(name, group.limits.quota / group.limits.period)
            if group.limits.quota or totals["bursts"]:
                throttled.add_metric(name, group.throttled / SECOND)
                stalled.add_metric(name, float(totals["stalled"] / SECOND))
                bursts.add_metric(
                    name,
                    _buckets(totals["burst_lengths"], BURST_EDGES, BURST_BOUNDS),
                    float(totals["burst_time"] / SECOND),
                )
        yield from (limit, cpu, throttled, stalled, bursts, waits)
        left_out = self._counters.left_out + len(groups[MOST_CGROUPS:])
        yield GaugeMetricFamily("cgtrace_cgroups_left_out", "Cgroups past the bound on series.", left_out)
