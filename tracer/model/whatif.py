"""What other limits would do. `whatif --json` prints this."""

from dataclasses import dataclass

from tracer.model.limits import PublishedQuota
from tracer.model.summary import Percentiles


@dataclass(frozen=True)
class Setting(PublishedQuota):
    quota_us: int | None  # None is no limit
    period_us: int
    burst_us: int


@dataclass(frozen=True)
class Candidate(Setting):
    """A setting, replayed at several phases of the period. Figures are their median, and ranges their extremes."""

    stalled_ns: int
    stalled_range_ns: tuple[int, int]
    latency_ns: Percentiles[int | None]
    latency_range_ns: Percentiles[tuple[int, int] | None]
    is_lower_bound: bool  # there are caveats


@dataclass(frozen=True)
class RunFigures:
    stalled_ns: int
    latency_ns: Percentiles[int | None]


@dataclass(frozen=True)
class SelfCheck:
    """The recorded limit, replayed, beside what really happened."""

    recorded: RunFigures
    replayed: RunFigures
    passed: bool


@dataclass(frozen=True)
class Caveat:
    """Why the recorded demand is not the demand that another limit would meet."""

    code: str
    text: str


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    schema: str = "cgtrace.whatif/1"
    cgroup: str  # whose limit is replayed
    recorded: Setting
    duration_ns: int
    requests: int
    parallelism: float  # how many requests the replay serves at once
    self_check: SelfCheck
    caveats: list[Caveat]
    candidates: list[Candidate]
    target: str | None  # as the user wrote it
    recommended: Candidate | None  # the smallest limit that meets it
    why_none: str | None


@dataclass(frozen=True, kw_only=True)
class Recommendation(WhatIf):
    settings: dict[str, str]  # the recommended limit, spelled for each manager
