"""Everything measured so far, for the verdict and the findings to reason from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tracer.analysis.catalog import Thread
from tracer.analysis.crosscheck import CrossCheck
from tracer.analysis.intervals import clipped, lengths
from tracer.analysis.neighbours import Neighbours
from tracer.analysis.pipeline import Pipeline, Step
from tracer.analysis.requests import Latencies, RequestStats
from tracer.analysis.spenders import Spenders
from tracer.analysis.usage import Usage
from tracer.host.cgroups import NO_LIMITS, CpuLimits
from tracer.host.containers import short_name
from tracer.recording.chunk import Chunk
from tracer.tables import Json, Table


class Evidence:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.header, self.catalog = pipeline, pipeline.header, pipeline.catalog
        self.usage, self.sockets = Usage(self.catalog), RequestStats(pipeline)
        self.spenders, self.neighbours, self.crosscheck = Spenders(pipeline), Neighbours(self.catalog), CrossCheck()
        self.lost = 0
        self.logged: tuple[Latencies, Json] | None = None  # a load tool's requests, and what to say of them
        self.notes: list[str] = []
        self._idle: list[tuple[int, dict[str, int]]] = []  # the first reading and the latest

    def gather(self, chunks: Iterable[Chunk]) -> Iterator[Step]:
        for step in self.pipeline.steps(chunks):
            for part in (self.usage, self.sockets, self.spenders, self.neighbours, self.crosscheck):
                part.add(step)
            times = [(step.chunk.start, step.chunk.end), *step.chunk.gaps]
            if any(end >= self.pipeline.start and start < max(self.pipeline.end, 1) for start, end in times):
                self.lost += step.chunk.lost
            if step.chunk.idle_times and self.pipeline.start <= step.chunk.end <= self.pipeline.end:
                self._idle[1:] = [(step.chunk.clock[0], step.chunk.idle_times)]
            yield step

    @property
    def duration(self) -> int:
        return self.pipeline.end - self.pipeline.start

    def unseen(self, start: int, end: int) -> int:
        """How much of a span is missing from the trace."""
        return int(lengths(clipped(self.pipeline.gaps, start, end)).sum())

    def requests(self) -> Latencies:
        return self.logged[0] if self.logged else self.sockets.paired()

    @property
    def sees_every_request(self) -> bool:
        has_blind_spot = "requests" in self.header.missing or self.sockets.multiplexed() or self.sockets.untimed()
        return bool(self.logged) or not has_blind_spot

    def exempt_threads(self) -> dict[str, list[Thread]]:
        """The target's threads that ran under each policy that limits do not hold."""
        found = defaultdict(list)
        for thread in self.catalog.threads.values():
            if thread.was_target and thread.exempt_policy:
                found[thread.exempt_policy].append(thread)
        return dict(found)

    def known_count(self, seen: int) -> int | None:
        """Seeing no requests means that there were none only if all can be seen."""
        return seen if seen or self.sees_every_request else None

    def bursts(self) -> Table:
        """`delayed` is -1 where it is not known."""
        bursts = self.pipeline.bursts.table()
        return bursts if self.sees_every_request else bursts | {"delayed": 0 * bursts["delayed"] - 1}

    def path(self, group: int) -> str:
        return self.catalog.group(group).path

    def name(self, group: int) -> str:
        return short_name(self.path(group))

    def limit_history(self, group: int) -> list[CpuLimits]:
        return self.catalog.group(group).limits_between(self.pipeline.start, self.pipeline.end)

    def limits(self, group: int) -> CpuLimits:
        """The last with a quota, since a limit that has been lifted still explains its throttles."""
        history = self.limit_history(group) or [NO_LIMITS]
        return next((each for each in reversed(history) if each.quota and each.period), history[-1])

    def cpus_allowed(self, group: int) -> float | None:
        limits = self.limits(group)
        return limits.quota / limits.period if limits.quota and limits.period else None

    def average_use(self, group: int) -> float | None:
        """As a share of the limit."""
        allowed, seen = self.cpus_allowed(group), self.duration - self.unseen(self.pipeline.start, self.pipeline.end)
        charged = self.usage.cpu[group] - self.usage.exempt_cpu[group]
        return charged / seen / allowed if allowed and seen else None

    def listed_groups(self) -> list[int]:
        """The target's cgroups, and every ancestor with a limit."""
        own = [key for key, group in self.catalog.groups.items() if group.has_target]
        above = [each for key in own for each in self.catalog.lineage(key) if self.cpus_allowed(each)]
        return sorted({*own, *above}, key=self.path)

    def idle_shares(self) -> dict[int, float]:
        if len(self._idle) < 2:
            return {}
        (start, before), (end, after) = self._idle
        both = [cpu for cpu in after if cpu in before and cpu.isdecimal() and len(cpu) < 6]
        return {int(cpu): (after[cpu] - before[cpu]) / max(end - start, 1) for cpu in both}
