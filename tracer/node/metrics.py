"""The counters as `serve` publishes them: for a bounded number of cgroups, in a few buckets."""

from threading import Lock

import numpy as np

from tracer.capture.counters import BURST_EDGES, WAIT_EDGES, Counted, Counters
from tracer.host.names import id_of
from tracer.model.names import Name, Names
from tracer.model.node import CgroupMetrics, Distribution, Metrics
from tracer.model.table import Column

MOST_CGROUPS = 1000  # at about 30 series each
# Powers of two fall exactly on the edges of the kernel's buckets: 8 µs to 0.5 s, and 2 ms to 1 s.
WAIT_BOUNDS = [1 << bits for bits in range(13, 31, 2)]
BURST_BOUNDS = [1 << bits for bits in range(21, 31)]


def _distribution(counts: Column, edges: Column, bounds: list[int], total: int) -> Distribution:
    through = np.cumsum(counts)
    within = through[np.searchsorted(edges, bounds) - 1].tolist()
    return Distribution(list(zip(bounds, within, strict=True)), int(through[-1]), total)


def _metrics(group: Counted, names: Names) -> CgroupMetrics:
    bursts = _distribution(group.burst_lengths, BURST_EDGES, BURST_BOUNDS, group.burst_time)
    return CgroupMetrics(
        path=group.path,
        name=names.get(id_of(group.path) or "", Name()),
        limits=group.limits,
        cpu=group.cpu,
        throttled=group.throttled,
        stalled=group.stalled,
        bursts=bursts if group.limits.quota or group.bursts else None,
        waits=_distribution(group.waits, WAIT_EDGES, WAIT_BOUNDS, group.waited),
    )


class MetricsSource:
    """Scrapes come in on threads of their own."""

    def __init__(self, counters: Counters) -> None:
        self._counters, self._lock = counters, Lock()

    def poll(self) -> list[Counted]:
        with self._lock:
            return list(self._counters.poll().values())

    def read(self) -> Metrics:
        groups = sorted(self.poll(), key=lambda each: (not each.limits.quota, each.path.count("/"), each.path))
        shown = [_metrics(each, self._counters.book.names) for each in groups[:MOST_CGROUPS]]
        return Metrics(shown, self._counters.left_out + len(groups[MOST_CGROUPS:]))
