"""What the HTML report draws, thinned to a fixed size."""

from dataclasses import dataclass

from tracer.model.requests import Requests
from tracer.model.sched import Bursts
from tracer.model.table import Column, Spans


@dataclass(frozen=True)
class PeriodUse:
    """One cgroup's CPU time in each period. Where there are too many periods, the most of several."""

    start: int
    step: int
    used: Column
    quotas: list[tuple[int, int]]  # each with the time from which it held; 0 is no limit


@dataclass(frozen=True)
class Lanes:
    """What the busiest threads mostly did. Each row holds until the next of its lane."""

    names: list[str]
    lane: Column  # a place in `names`
    state: Column  # a place in PARTS, or -1 for asleep
    start: Column


@dataclass(frozen=True)
class Charts:
    start: int
    end: int
    gaps: Spans
    labels: list[str]
    requests: Requests
    bursts: Bursts
    names: dict[int, str]  # of the bursts' groups
    queueing: Spans  # each as long as a wait's run-queue time, and starting where that wait ended
    periods: PeriodUse
    lanes: Lanes
