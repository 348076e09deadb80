"""What is kept of a trace for a log to be lined up with."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import tables
from tracer.logs.activity import Activity, ActivityTally
from tracer.measure.evidence import Evidence
from tracer.model.requests import Ending
from tracer.model.table import Column, Spans
from tracer.reconstruct.reconstruction import Step
from tracer.units import US

IDS = ("tid", "group", "listener", "culprit")
TIMES = ("own_cpu", "unread", "running", "throttled", "runqueue", "doubtful")


@dataclass(frozen=True)
class BriefRequests(Spans):
    """As in Requests, but 32 bits wide since all are held in memory. So the times are in microseconds."""

    tid: Column
    group: Column
    listener: Column
    culprit: Column
    own_cpu: Column
    unread: Column
    running: Column
    throttled: Column
    runqueue: Column
    doubtful: Column


@dataclass(frozen=True)
class Traced:
    requests: BriefRequests
    activity: Activity
    clocks: list[tuple[int, int]]  # times, each with the wall clock then

    def on_trace_clock(self, wall: Column) -> Column:
        """By the nearest pair of readings, so that drift and steps do no harm."""
        times, walls = np.array(sorted(self.clocks, key=lambda pair: pair[1])).T
        converted: Column = wall + (times - walls)[np.searchsorted(walls[:-1] + np.diff(walls) // 2, wall)]
        return converted


class TracedCollector:
    def __init__(self) -> None:
        self._activity = ActivityTally()
        self._requests: list[BriefRequests] = []
        self._clocks: list[tuple[int, int]] = []

    def add(self, step: Step) -> None:
        self._activity.add(step)
        if len(requests := tables.take(step.served.requests, step.served.requests.ending <= Ending.ABANDONED)):
            # UNKNOWN stays itself, as all ones.
            ids = (getattr(requests, name).astype(np.uint32) for name in IDS)
            times = ((getattr(requests, name) // US).astype(np.uint32) for name in TIMES)
            self._requests.append(BriefRequests(requests.start, requests.end, *ids, *times))
        if step.chunk.clock[1]:
            self._clocks.append(step.chunk.clock)

    def take(self, evidence: Evidence) -> Traced:
        requests, self._requests = tables.concat(BriefRequests, self._requests), []
        requests = tables.take(requests, evidence.ports.is_counted(requests.listener))
        return Traced(requests, self._activity.result(), [(0, evidence.header.wall_ns), *self._clocks])
