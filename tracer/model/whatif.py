"""What other limits would do. `whatif --json` prints this."""

from dataclasses import dataclass

from tracer.model.limits import PublishedQuota
from tracer.model.summary import Percentiles
from tracer.units import MS

TOLERANCE, TOLERATED = 0.25, MS  # of the self-check, as a share or as a time; reruns of one load differ by as much


@dataclass(frozen=True)
class Setting(PublishedQuota):
    quota_us: int | None  # None is no limit
    period_us: int
    burst_us: int


@dataclass(frozen=True)
class Candidate(Setting):
    """A setting, replayed at several phases of the period. Figures are their median, and ranges their extremes."""

    stalled_ns: int | None
    stalled_range_ns: tuple[int, int] | None
    latency_ns: Percentiles[int | None]
    latency_range_ns: Percentiles[tuple[int, int] | None]
    is_lower_bound: bool  # the figures would be no more than that, so they are all None


@dataclass(frozen=True)
class RunFigures:
    stalled_ns: int
    latency_ns: Percentiles[int | None]


@dataclass(frozen=True)
class CheckedFigures(RunFigures):
    slowest_tenth_ns: int | None  # their average; p99 alone jumps by a period when one request just misses a refill

    @property
    def checked(self) -> int:
        return self.stalled_ns if self.slowest_tenth_ns is None else self.slowest_tenth_ns


@dataclass(frozen=True)
class SelfCheck:
    """The recorded limit, replayed, beside what really happened."""

    recorded: CheckedFigures
    replayed: CheckedFigures
    passed: bool


@dataclass(frozen=True)
class Caveat:
    """Why the recorded demand is not the demand that another limit would meet."""

    code: str
    text: str  # with what does hold
    remedy: str  # how to get a recording that can answer; it begins "record again" or the like


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    schema: str = "cgtrace.whatif/1"
    cgroup: str  # whose limit is replayed
    name: str  # of that
    recorded: Setting
    duration_ns: int
    requests: int  # that were replayed
    sampled_ns: int  # how much of the duration was
    parallelism: float  # how many requests the replay serves at once
    self_check: SelfCheck
    caveats: list[Caveat]
    candidates: list[Candidate]
    target: str | None  # as the user wrote it
    recommended: Candidate | None  # the smallest limit that meets it
    why_none: str | None

    @property
    def has_figures(self) -> bool:
        return self.self_check.passed and not self.caveats


@dataclass(frozen=True, kw_only=True)
class Recommendation(WhatIf):
    settings: dict[str, str]  # the recommended limit, spelled for each manager
