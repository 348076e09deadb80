"""`serve`'s figures in Prometheus's terms."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tracer.model.node import Distribution, Metrics
from tracer.units import SECOND

LABELS = ["cgroup", "namespace", "pod", "container"]  # the last three as cAdvisor has them


def _observe(family: HistogramMetricFamily, labels: list[str], found: Distribution) -> None:
    buckets = [(repr(bound / SECOND), float(count)) for bound, count in found.at_most]
    family.add_metric(labels, [*buckets, ("+Inf", float(found.count))], found.sum / SECOND)


class CgroupCollector(Collector):
    def __init__(self, read: Callable[[], Metrics]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        metrics = self._read()
        limit = GaugeMetricFamily("cgtrace_cpu_limit_cores", "Quota divided by period.", labels=LABELS)
        cpu = CounterMetricFamily("cgtrace_cpu_seconds", "Time on CPU, descendants included.", labels=LABELS)
        throttled = CounterMetricFamily(
            "cgtrace_throttled_seconds", "Throttles by its own limit, summed over CPUs.", labels=LABELS
        )
        stalled = CounterMetricFamily(
            "cgtrace_stalled_seconds", "Wall-clock time in bursts of its own limit.", labels=LABELS
        )
        bursts = HistogramMetricFamily("cgtrace_burst_seconds", "Length of each burst.", labels=LABELS)
        waits = HistogramMetricFamily(
            "cgtrace_runqueue_seconds", "Run-queue waits, throttling left out.", labels=LABELS
        )
        for group in metrics.cgroups:
            name = [group.path, *group.name]
            cpu.add_metric(name, group.cpu / SECOND)
            _observe(waits, name, group.waits)
            if group.limits.cpus:
                limit.add_metric(name, group.limits.cpus)
            if group.bursts:
                throttled.add_metric(name, group.throttled / SECOND)
                stalled.add_metric(name, group.stalled / SECOND)
                _observe(bursts, name, group.bursts)
        yield from (limit, cpu, throttled, stalled, bursts, waits)
        yield GaugeMetricFamily("cgtrace_cgroups_left_out", "Cgroups past the bound on series.", metrics.left_out)
