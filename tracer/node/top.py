"""What each cgroup did between two readings of the counters."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracer.capture.counters import WAIT_EDGES, Counted, Counters
from tracer.host.containers import short_name
from tracer.model.names import Names
from tracer.model.node import Top, Workload
from tracer.model.summary import CgroupFigures, RunqueueFigures
from tracer.node.workloads import Growth, workloads
from tracer.units import MS, US

NOTABLE_WAIT = 5 * MS


def _is_a_job(figures: CgroupFigures) -> bool:
    return isinstance(figures, Workload) and figures.pattern == "always"


ORDERS: dict[str, Callable[[CgroupFigures], tuple[int | str, ...]]] = {
    # A job that is always at its limit stalls most, and nobody waits for it.
    "stall": lambda each: (not each.stalled_ns, _is_a_job(each), -each.stalled_ns, -each.runqueue_ns.sum, -each.cpu_ns),
    "bursts": lambda each: (-each.bursts,),
    "use": lambda each: (-each.cpu_ns,),
    "runqueue": lambda each: (-(each.runqueue_ns.p99 or 0),),
    "name": lambda each: (each.name,),
}
MIDDLES = (WAIT_EDGES[:-1] + WAIT_EDGES[1:]) // 2


@dataclass(frozen=True)
class Snapshot:
    time: int
    groups: dict[int, Counted]
    names: Names

    def with_those_gone_since(self, earlier: Snapshot) -> Snapshot:
        return Snapshot(self.time, earlier.groups | self.groups, {**earlier.names, **self.names})


def snapshot(counters: Counters) -> Snapshot:
    groups = counters.poll()
    return Snapshot(time.monotonic_ns(), groups, counters.book.names)


def _growth(now: Counted, before: Counted | None, duration: int, names: Names) -> Growth:
    def growth(of: Callable[[Counted], int]) -> int:
        return of(now) - (of(before) if before else 0)

    through, limits = np.cumsum(now.waits - before.waits if before else now.waits), now.limits
    count = int(through[-1])
    p50, p99, longest = (
        int(MIDDLES[np.searchsorted(through, count * rank)]) if count else None for rank in (0.5, 0.99, 1)
    )
    figures = CgroupFigures(
        path=now.path,
        name=short_name(now.path, names),
        quota_us=limits.quota // US or None,
        period_us=limits.period // US or None,
        burst_us=limits.burst // US if limits.quota else None,
        shares=limits.shares or None,
        cpu_ns=growth(lambda each: each.cpu),
        average_use=growth(lambda each: each.cpu - each.exempt_cpu) / duration / limits.cpus if limits.cpus else None,
        throttled_ns=growth(lambda each: each.throttled),
        stalled_ns=growth(lambda each: each.stalled),
        bursts=growth(lambda each: each.bursts),
        runqueue_ns=RunqueueFigures(count, growth(lambda each: each.waited), p50, p99, longest),
    )
    return Growth(figures, growth(lambda each: each.held), growth(lambda each: each.holds))


def between(before: Snapshot, after: Snapshot, order: str) -> Top:
    duration = after.time - before.time
    growths = [_growth(each, before.groups.get(key), duration, after.names) for key, each in after.groups.items()]
    rows, cgroups = workloads(growths, duration, after.names), [each.figures for each in growths]
    return Top(duration, sorted(rows, key=ORDERS[order]), sorted(cgroups, key=ORDERS[order]))


def worth_tracing(top: Top) -> Workload | None:
    """The one that stalls most in bursts, or else waits long for a CPU, or else is at its limit."""
    ranked = sorted(top.workloads, key=ORDERS["stall"])
    in_bursts = [each for each in ranked if each.pattern == "bursts"]
    queueing = [
        each for each in ranked if not each.pattern and each.path != "/" and (each.runqueue_ns.p99 or 0) > NOTABLE_WAIT
    ]
    return next(iter(in_bursts or queueing or [each for each in ranked if each.pattern]), None)
