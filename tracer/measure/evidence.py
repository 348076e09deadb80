"""Everything that was measured, as one value for the verdict and the findings to reason from."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from tracer.arrays.spans import between, clipped
from tracer.host.containers import short_name
from tracer.measure.latencies import Latencies
from tracer.measure.neighbours import Neighbours
from tracer.measure.ports import Ports
from tracer.measure.spenders import Spending
from tracer.measure.threads import Threads
from tracer.measure.usage import Usage
from tracer.model.limits import NO_LIMITS, CpuLimits
from tracer.model.sched import Bursts, Thread
from tracer.model.summary import CpuStatCheck, LoggedRequests
from tracer.model.table import UNKNOWN, Column, Spans
from tracer.model.trace import Header
from tracer.reconstruct.cgroups import CgroupTree
from tracer.reconstruct.gaps import Gaps
from tracer.units import SECOND


@dataclass(frozen=True)
class Logged:
    """A load tool's requests, which stand in for those of the sockets."""

    latencies: Latencies
    figures: LoggedRequests


@dataclass(frozen=True)
class Evidence:
    header: Header
    start: int  # of the time that it covers
    end: int
    gaps: Gaps
    lost: int  # events
    cgroups: CgroupTree
    threads: Threads
    usage: Usage
    bursts: Bursts  # in order of time
    spending: dict[int, Spending]  # for the groups that were throttled
    neighbours: Neighbours
    checks: dict[int, CpuStatCheck]
    idle_shares: dict[int, float]  # by CPU
    refault_rates: dict[str, float]  # pages a nanosecond, by the path of a memory cgroup
    arrival_slots: Column  # roughly when requests came
    ports: Ports
    logged: Logged | None = None
    notes: list[str] = field(default_factory=list)  # about the inputs

    @property
    def duration(self) -> int:
        return self.end - self.start

    @cached_property
    def unseen(self) -> int:
        """How much of the duration lies in gaps."""
        return int(self.gaps.unseen(between(self.start, self.end))[0])

    def gaps_inside(self) -> Spans:
        return clipped(self.gaps.spans, self.start, self.end)

    @cached_property
    def requests(self) -> Latencies:
        return self.logged.latencies if self.logged else self.ports.paired()

    @cached_property
    def sees_every_request(self) -> bool:
        has_blind_spot = "requests" in self.header.missing or self.ports.multiplexed() or self.ports.untimed()
        return bool(self.logged) or not has_blind_spot

    def known_count(self, seen: int) -> int | None:
        """Seeing no requests means that there were none only if all can be seen."""
        return seen if seen or self.sees_every_request else None

    def published_bursts(self) -> Bursts:
        """With `delayed` UNKNOWN unless every request can be seen."""
        return (
            self.bursts if self.sees_every_request else replace(self.bursts, delayed=np.full(len(self.bursts), UNKNOWN))
        )

    def exempt_threads(self) -> dict[str, list[Thread]]:
        """The target's threads that ran under each policy that limits do not hold."""
        found = defaultdict(list)
        for each in self.threads.of_target:
            if each.exempt_policy:
                found[each.exempt_policy].append(each.thread)
        return dict(found)

    def spending_of(self, group: int) -> Spending:
        return self.spending.get(group) or Spending()

    def time_of_day(self, time: int) -> str:
        """In ISO 8601, to the millisecond."""
        moment = datetime.fromtimestamp((self.header.wall_ns + time) / SECOND, UTC)
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def path(self, group: int) -> str:
        return self.cgroups[group].path

    def name(self, group: int) -> str:
        return short_name(self.path(group), self.cgroups.names)

    def limit_history(self, group: int) -> list[CpuLimits]:
        return self.cgroups.limits_between(group, self.start, self.end)

    def limits(self, group: int) -> CpuLimits:
        """The last with a quota, since a limit that has been lifted still explains its throttles."""
        history = self.limit_history(group) or [NO_LIMITS]
        return next((each for each in reversed(history) if each.cpus), history[-1])

    def average_use(self, group: int) -> float | None:
        """As a share of the limit."""
        allowed, seen = self.limits(group).cpus, self.duration - self.unseen
        return (self.usage.cpu[group] - self.usage.exempt_cpu[group]) / seen / allowed if allowed and seen else None

    @cached_property
    def listed_groups(self) -> list[int]:
        """The target's cgroups, and every ancestor with a limit."""
        above = {each for group in self.threads.groups for each in self.cgroups.lineage(group)[1:]}
        listed = self.threads.groups | {each for each in above if self.limits(each).cpus}
        return sorted(listed, key=lambda group: (self.path(group), group))

    def limited_group(self) -> int | None:
        """The limit that bit, else the tightest, else the cgroup that holds the whole target."""
        if limited := {group: cpus for group in self.listed_groups if (cpus := self.limits(group).cpus)}:
            return max(limited, key=lambda group: (self.usage.target_held_by[group], -limited[group]))
        if not (lineages := [self.cgroups.lineage(group) for group in self.listed_groups]):
            return None
        return next((group for group in lineages[0] if all(group in each for each in lineages)), lineages[0][0])
