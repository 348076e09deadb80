"""The last minute, second by second, for the live view."""

from collections import deque

import numpy as np

from tracer.arrays import tables
from tracer.arrays.spans import clipped
from tracer.measure.bounds import exact_lower_bounds
from tracer.measure.evidence import Evidence
from tracer.measure.seconds import SecondsUse, SecondTally
from tracer.measure.slow_paths import ids_of
from tracer.model.live import KEPT_SECONDS, Second
from tracer.model.requests import Ending, Requests
from tracer.model.sched import NO_GROUP
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND

WORST = 5


def _slowest(requests: Requests) -> Requests:
    """One that is still waiting comes again each second, and longer."""
    rows = np.argsort(-requests.length)[: KEPT_SECONDS * WORST]
    firsts = np.unique(ids_of(tables.take(requests, rows)), return_index=True)[1]
    return tables.take(requests, rows[np.sort(firsts)[:WORST]])


def _main_group(evidence: Evidence) -> int:
    def interest(group: int) -> tuple[int, bool, int]:
        return evidence.usage.throttled[group], bool(evidence.limits(group).cpus), evidence.usage.cpu[group]

    return max(evidence.listed_groups, key=interest, default=NO_GROUP)


def completes_a_second(step: Step) -> bool:
    return step.chunk.end % SECOND == 0 and step.chunk.end > step.chunk.start


class Glance:
    def __init__(self) -> None:
        self.seconds: deque[Second] = deque(maxlen=KEPT_SECONDS)
        self._worst: deque[Requests] = deque(maxlen=KEPT_SECONDS)
        self._uses = SecondTally()
        self._finished: list[Requests] = []

    def add(self, step: Step) -> None:
        self._uses.add(step)
        self._finished.append(step.served.requests)

    def finish_second(self, step: Step, evidence: Evidence) -> Second:
        """After a step that completes one."""
        start, end, group = step.end - SECOND, step.end, _main_group(evidence)
        requests, self._finished = tables.concat(Requests, [*self._finished, step.provisional.requests]), []
        requests = evidence.ports.counted(tables.take(requests, requests.end > start))
        bursts = clipped(tables.take(evidence.bursts, evidence.bursts.group == group), start, end)
        use, latencies = self._uses.take().get(start // SECOND, {}).get(group, SecondsUse()), requests.length
        found, is_whole = exact_lower_bounds(latencies, requests.ending), requests.ending == Ending.WHOLE
        slowest_whole = latencies[is_whole].max(initial=0)
        second = Second(
            number=end // SECOND,
            cgroup=evidence.name(group),
            limit=evidence.cgroups.limits_at(group, end).cpus,
            cpus_used=use.cpu / SECOND,
            stalled=int(bursts.length.sum()),
            bursts=len(bursts),
            runqueue_p99=use.runqueue.p99,
            requests=evidence.known_count(int(is_whole.sum())),
            p50=found.p50,
            p99=found.p99,
            lower_bounds_above=int(slowest_whole),
            throttled_share=float(requests.throttled.sum() / latencies.sum()) if latencies.sum() else None,
        )
        self.seconds.append(second)
        self._worst.append(_slowest(requests))
        return second

    def worst(self) -> Requests:
        return _slowest(tables.concat(Requests, self._worst))
