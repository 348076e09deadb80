"""The summary that every report is drawn from. As JSON, it is docs/schemas/summary.schema.json.

None means not measured or, for a limit, that there is none.
"""

from dataclasses import dataclass
from typing import Literal

from tracer.model.limits import PublishedQuota
from tracer.model.requests import Parts

Cause = Literal["running", "throttled", "runqueue", "blocked", "idle", "unknown"]
PERCENTILES = ("p50", "p90", "p99", "max")
SLEEPS = {
    "timer": "a timer",
    "client": "the client's data",
    "peer": "another service",
    "thread": "a thread",
    "disk": "the disk",
    "memory": "memory to be reclaimed",
    "freezer": "its frozen cgroup to be thawed",
    "unknown": "something that the trace does not show",
}


@dataclass(frozen=True)
class UsualPercentiles[Value]:
    p50: Value
    p90: Value
    p99: Value


@dataclass(frozen=True)
class Percentiles[Value](UsualPercentiles[Value]):
    max: Value

    def named(self) -> dict[str, Value]:
        return dict(zip(PERCENTILES, (self.p50, self.p90, self.p99, self.max), strict=True))


@dataclass(frozen=True)
class Finding:
    code: str  # the rule that fired
    text: str  # the evidence
    advice: str  # the action, if that follows from this, or a remark on the trace; it ends with the command
    command: str | None


@dataclass(frozen=True)
class Action(PublishedQuota):
    """The one thing to do."""

    text: str
    command: str | None = None  # follows the text, and can be pasted as it is
    cgroup: str | None = None  # this and the next two only if it is a limit
    quota_us: int | None = None
    period_us: int | None = None
    p99_ns: int | None = None  # predicted after it

    @property
    def in_full(self) -> str:
        return " ".join(filter(None, [self.text, self.command]))


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    cgroup: str | None  # whose limit bit, when that is the cause
    text: str
    without_limit_ns: Percentiles[int | None] | None  # predicted, with that limit lifted
    action: Action | None
    findings: list[Finding]


@dataclass(frozen=True)
class Sleep:
    """One thing that requests were blocked on."""

    kind: str  # a key of SLEEPS
    peer: str | None  # its address
    cgroup: str | None  # of the peer or the thread, if that is on this host
    cgroup_name: str | None
    pid: int | None
    share: float

    @property
    def in_words(self) -> str:
        return (self.peer or SLEEPS[self.kind]) + (f" in {self.cgroup_name}" if self.cgroup else "")


@dataclass(frozen=True)
class LatencyFigures:
    """All but `count` take in the incomplete requests too."""

    count: int  # timed whole
    incomplete: int  # abandoned, still waiting at the end, or older than the trace
    delayed_by_throttle: int
    latency_ns: Percentiles[int | None]
    latency_is_lower_bound: bool  # for any of those four
    latency_upper_ns: Percentiles[int | None]  # the most that each can be; None if there is no telling
    tail: Parts[float]  # shares of the time of the slowest 1%, and at least the slowest 10
    tail_throttled_range: tuple[float, float]  # one value twice, unless a runtime's timers hide part of the path
    tail_throttled_by: dict[str, float]  # by the path of the cgroup whose limit it was
    tail_blocked_on: list[Sleep]  # the longest first; empty for a log's requests
    overall: Parts[float]  # shares of the time of all
    mean_ns: Parts[int]
    tail_mean_ns: Parts[int]
    own_cpu_mean_ns: dict[str, int] | None  # by cgroup; None where the threads' other work cannot be told from it
    around: UsualPercentiles[Parts[float]]  # shares, among the requests near each percentile

    def is_lower_bound(self, percentile: str) -> bool:
        return self.latency_upper_ns.named()[percentile] != self.latency_ns.named()[percentile]


@dataclass(frozen=True)
class LabelFigures(LatencyFigures):
    label: str  # a URL or a name, from a log


@dataclass(frozen=True)
class SocketRequests(LatencyFigures):
    unanswered: int
    source: str = "sockets"


@dataclass(frozen=True)
class LoggedRequests(LatencyFigures):
    source: str  # the log's format
    clock_offset_ns: int  # added to the log's times
    clock_offset_is: Literal["given", "estimated", "assumed"]
    stamps: str  # "start" or "end": the edge of each request that its time was taken for
    matched: int  # how many are known to be one of the sockets' requests
    outside: int  # left out, since they lie outside the traced time
    cut_lines: int  # dropped, since they were cut short
    left_out: int  # lines of other output, and rows that are no requests of the target's
    labels: list[LabelFigures]


@dataclass(frozen=True)
class Port:
    transport: str
    port: int | None  # None for Unix sockets
    inner: bool  # these requests came from another part of the target
    multiplexed: bool  # requests overlap on its connections, so they cannot be timed
    untimed: bool  # data arrived, and the kernel gave no hook to time it
    requests: LatencyFigures | None
    unread: LatencyFigures | None  # if multiplexed: how long data waited to be read
    unanswered: int | None
    streams: int  # pushes and streaming calls, which are left out
    unrequested: int  # sends that followed no read that was seen, also left out
    missed: int  # streams of HTTP/2 some of whose frames were not found, also left out
    dropped: int  # connection attempts or datagrams that found no room


@dataclass(frozen=True)
class RunqueueFigures:
    """Waits, with their throttled parts left out."""

    count: int
    sum: int
    p50: int | None
    p99: int | None
    max: int | None


@dataclass(frozen=True)
class CgroupFigures(PublishedQuota):
    path: str
    name: str  # a shorter one, for people
    quota_us: int | None
    period_us: int | None
    burst_us: int | None
    shares: int | None
    cpu_ns: int  # its descendants' too
    average_use: float | None  # as a share of the limit
    throttled_ns: int  # by its own limit, summed over CPUs
    stalled_ns: int  # the same in wall-clock time
    bursts: int
    runqueue_ns: RunqueueFigures  # its descendants' too


@dataclass(frozen=True)
class CpuStatCheck:
    kernel_ns: int  # how much cpu.stat's throttled time grew
    traced_ns: int  # the throttles that ended between the same two readings
    agrees: bool


@dataclass(frozen=True)
class TracedCgroup(CgroupFigures):
    cpu_stat_check: CpuStatCheck | None


@dataclass(frozen=True)
class Burst:
    cgroup: str
    start_ns: int
    end_ns: int
    start_time: str  # in ISO 8601
    requests_delayed: int | None


@dataclass(frozen=True)
class ThreadFigures:
    tid: int | None  # None outside the tracer's PID namespace
    pid: int | None
    comm: str
    cgroup: str
    exempt_policy: str | None  # one that it ran under and that CPU limits do not hold
    running_ns: int
    throttled_ns: int
    runqueue_ns: int
    blocked_ns: int

    @property
    def parts(self) -> Parts[int]:
        return Parts(self.running_ns, self.throttled_ns, self.runqueue_ns, self.blocked_ns)


@dataclass(frozen=True)
class Spender:
    comm: str
    cgroup: str
    cpu_ns: int  # in the periods that throttled


@dataclass(frozen=True)
class Family:
    """Threads that do one kind of work, such as a pool."""

    name: str
    cgroup: str
    cpu_ns: int  # in the periods that throttled


@dataclass(frozen=True)
class QuotaUse:
    """Of the limit that bit most."""

    cgroup: str
    requests_share: float | None  # of all the CPU time that was spent under it
    families: list[Family]  # the largest first


@dataclass(frozen=True)
class Neighbour:
    comm: str
    cgroup: str
    delay_ns: int  # for which it had the CPU while the target queued


@dataclass(frozen=True)
class Host:
    name: str
    kernel: str
    cpus: int
    cgroup_version: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    schema: str = "cgtrace.summary/1"
    target: str
    host: Host
    loader: str
    duration_ns: int
    switches: int
    lost_events: int
    unseen_ns: int  # how much of the duration lies in gaps
    verdict: Verdict
    notes: list[str]
    cgroups: list[TracedCgroup]  # the target's, and every ancestor with a limit
    worst_bursts: list[Burst]
    threads: list[ThreadFigures]  # the target's, the busiest first
    spenders: list[Spender]
    quota_use: QuotaUse | None  # None if nothing was throttled
    neighbours: list[Neighbour]
    requests: SocketRequests | LoggedRequests | None
    ports: list[Port]
    names: dict[str, str]  # by path, for each cgroup that has a shorter one

    def name_of(self, path: str) -> str:
        return self.names.get(path, path)

    @property
    def seen_ns(self) -> int:
        return self.duration_ns - self.unseen_ns
