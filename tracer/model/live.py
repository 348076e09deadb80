"""What the live view shows."""

from dataclasses import dataclass

from tracer.model.requests import Requests

KEPT_SECONDS = 60


@dataclass(frozen=True)
class Second:
    """For the cgroup that has been throttled most so far. A request counts in the second in which it ended.

    One that is still waiting enters the percentiles of every second, at its length so far.
    """

    number: int
    cgroup: str  # its short name
    limit: float | None  # in CPUs
    cpus_used: float
    stalled: int
    bursts: int
    runqueue_p99: int | None
    requests: int | None
    p50: int | None
    p99: int | None
    lower_bounds_above: int  # the slowest whole request; a higher percentile is an incomplete one's
    throttled_share: float | None  # of the requests' time


@dataclass(frozen=True)
class LiveView:
    target: str
    verdict: str  # so far
    seconds: list[Second]  # the last KEPT_SECONDS
    worst: Requests  # the slowest in them
