"""What each cgroup did between two readings of the counters."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracer.capture.counters import WAIT_EDGES, Counted, Counters
from tracer.host.containers import short_name
from tracer.model.node import Top
from tracer.model.summary import CgroupFigures, RunqueueFigures
from tracer.units import US

ORDERS: dict[str, Callable[[CgroupFigures], tuple[int | str, ...]]] = {
    "stall": lambda each: (-each.stalled_ns, -each.runqueue_ns.sum, -each.cpu_ns),
    "bursts": lambda each: (-each.bursts,),
    "use": lambda each: (-each.cpu_ns,),
    "runqueue": lambda each: (-(each.runqueue_ns.p99 or 0),),
    "name": lambda each: (each.path,),
}
MIDDLES = (WAIT_EDGES[:-1] + WAIT_EDGES[1:]) // 2


@dataclass(frozen=True)
class Snapshot:
    time: int
    groups: dict[int, Counted]


def snapshot(counters: Counters) -> Snapshot:
    groups = counters.poll()
    return Snapshot(time.monotonic_ns(), groups)


def _figures(now: Counted, before: Counted | None, duration: int) -> CgroupFigures:
    def growth(of: Callable[[Counted], int]) -> int:
        return of(now) - (of(before) if before else 0)

    through, limits = np.cumsum(now.waits - before.waits if before else now.waits), now.limits
    count = int(through[-1])
    p50, p99, longest = (
        int(MIDDLES[np.searchsorted(through, count * rank)]) if count else None for rank in (0.5, 0.99, 1)
    )
    return CgroupFigures(
        path=now.path,
        name=short_name(now.path),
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


def between(before: Snapshot, after: Snapshot, order: str) -> Top:
    duration = after.time - before.time
    figures = [_figures(each, before.groups.get(key), duration) for key, each in after.groups.items()]
    return Top(duration, sorted(figures, key=ORDERS[order]))
