"""Keeps the rows of a trace, in temporary files, for the exports."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracer.arrays import tables
from tracer.arrays.spool import BATCH, Spool
from tracer.measure.evidence import Evidence
from tracer.measure.figures import describe
from tracer.measure.seconds import SecondTally
from tracer.measure.series import series
from tracer.measure.slow_paths import SlowPaths, ids_of
from tracer.model.records import Role
from tracer.model.requests import PARTS, Ending, Requests, Segments
from tracer.model.sched import Throttles
from tracer.model.table import UNKNOWN, GroupSpans
from tracer.model.timeline import StateRows, Timeline, WaitRows
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND


class TimelineRows:
    def __init__(self, shortest_wait: int, with_states: bool, with_paths: bool = False) -> None:
        self._paths = SlowPaths() if with_paths else None
        self._shortest_wait, self._with_states = shortest_wait, with_states
        self._throttles, self._waits, self._requests = Spool(Throttles), Spool(WaitRows), Spool(Requests)
        self._stalls, self._running, self._refills = Spool(StateRows), Spool(StateRows), Spool(GroupSpans)
        self._incomplete, self._uses = Spool(Requests), SecondTally()
        self._seconds: list[int] = []  # those of the selection in which anything was recorded

    def add(self, step: Step) -> None:
        sched, chunk = step.sched, step.chunk
        if step.start < chunk.end and chunk.start < step.end and chunk.start // SECOND not in self._seconds[-1:]:
            self._seconds.append(chunk.start // SECOND)
        is_target, tids = sched.spells.role == Role.TARGET, sched.spells.user_tid
        waits = tables.take(sched.waits, (sched.waits.length >= self._shortest_wait) & is_target[sched.waits.spell])
        self._waits.add(WaitRows(waits.start, waits.end, tids[waits.spell], waits.cpu, waits.throttled))
        self._throttles.add(sched.throttles)
        self._requests.add(requests := step.served.requests)
        self._incomplete.add(tables.take(requests, requests.ending != Ending.WHOLE))
        self._uses.add(step)
        if self._paths:
            self._paths.add(step.served)
        if self._with_states:
            ran = tables.take(sched.running, sched.running.length > 0)
            own_tids = np.where(is_target, tids, UNKNOWN)
            self._running.add(StateRows(ran.start, ran.end, sched.spells.group[ran.spell], own_tids[ran.spell]))
            stalls, refills = tables.take(sched.stalls, is_target[sched.stalls.spell]), chunk.records.period
            self._stalls.add(StateRows(stalls.start, stalls.end, stalls.group, tids[stalls.spell]))
            self._refills.add(GroupSpans(refills.ts, refills.ts, refills.group))

    def _slow_paths(self, evidence: Evidence) -> Segments:
        if not self._paths or evidence.logged:
            return tables.empty(Segments)
        segments = self._paths.result(evidence.ports.counted(self._paths.slowest()))
        return tables.sorted_by(segments, segments.request, segments.start)

    def result(self, evidence: Evidence, logged: Requests | None, labels: list[str]) -> Timeline:
        """`logged` are a log's requests, in order of time, to stand in for those of the sockets."""
        uses = self._uses.take()

        def requests() -> Iterator[Requests]:
            if logged is not None:
                return iter(tables.batches(logged, BATCH))
            return (published(evidence.ports.counted(batch)) for batch in self._requests)

        def published(batch: Requests) -> Requests:
            return replace(batch, own_cpu=np.full(len(batch), UNKNOWN)) if evidence.ports.has_background_work else batch

        paths = self._slow_paths(evidence)
        reasons = np.unique(paths.detail[paths.state == PARTS.index("blocked")]).tolist()
        has_inner = logged is None and any(each.is_inner for each in evidence.ports.listeners)

        return Timeline(
            header=evidence.header,
            cgroups=evidence.cgroups,
            labels=labels,
            gaps=evidence.gaps_inside(),
            bursts=tables.batches(evidence.published_bursts(), BATCH),
            throttles=self._throttles,
            waits=self._waits,
            stalls=self._stalls,
            running=self._running,
            refills=self._refills,
            requests=requests,
            incomplete=lambda: map(evidence.ports.counted, self._incomplete if logged is None else ()),
            inner=lambda: (published(evidence.ports.inner(batch)) for batch in (self._requests if has_inner else ())),
            ids_of=ids_of,
            paths=tables.batches(paths, BATCH),
            reasons={reason: describe(reason, evidence)[:3] for reason in reasons},
            series=lambda: series(evidence, self._seconds, uses, requests()),
            request_count=len(self._requests if logged is None else logged),
            wait_count=len(self._waits),
        )
