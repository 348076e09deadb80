"""The rows of a trace, for the exports. They may not fit in memory, so each table comes in batches, by `start`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tracer.model.requests import Requests, Segments
from tracer.model.sched import Bursts, Cgroup, Throttles
from tracer.model.summary import UsualPercentiles
from tracer.model.table import Column, GroupSpans, Spans
from tracer.model.trace import Header


@dataclass(frozen=True)
class WaitRows(Spans):
    tid: Column  # as the tracer saw it, or UNKNOWN
    cpu: Column
    throttled: Column


@dataclass(frozen=True)
class StateRows(GroupSpans):
    """Time on a CPU, with the thread's own group; or time throttled, with the group whose limit it was."""

    tid: Column  # UNKNOWN also for threads outside the target


@dataclass(frozen=True)
class SecondsRunqueue:
    count: int
    p50: int | None
    p99: int | None


@dataclass(frozen=True)
class SeriesRow:
    """One cgroup in one second. A request counts in the second in which it began."""

    cgroup: str
    start_ns: int
    end_ns: int
    unseen_ns: int
    stalled_ns: int
    cpu_ns: int
    runqueue_ns: SecondsRunqueue
    requests: int | None
    latency_ns: UsualPercentiles[int | None]


@dataclass(frozen=True)
class Timeline:
    header: Header
    cgroups: Mapping[int, Cgroup]
    labels: list[str]  # that the requests' numbers stand for
    gaps: Spans
    bursts: Iterable[Bursts]
    throttles: Iterable[Throttles]
    waits: Iterable[WaitRows]  # the target's, if they are long enough
    stalls: Iterable[StateRows]  # this and the next two are empty unless they were asked for
    running: Iterable[StateRows]
    refills: Iterable[GroupSpans]  # of no length
    requests: Callable[[], Iterable[Requests]]  # each once, where it enters the target
    incomplete: Callable[[], Iterable[Requests]]  # those of them that have only a lower bound
    inner: Callable[[], Iterable[Requests]]
    ids_of: Callable[[Requests], Column]
    paths: Iterable[Segments]  # of the slowest, by id; empty unless they were asked for
    reasons: Mapping[int, tuple[str, str | None, int]]  # that those have: the kind, a peer's address and a group
    series: Callable[[], Iterable[list[SeriesRow]]]  # a second at a time
    request_count: int  # at most
    wait_count: int
