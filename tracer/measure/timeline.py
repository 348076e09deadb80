"""Keeps the rows of a trace, in temporary files, for the exports."""

from collections.abc import Iterator

import numpy as np

from tracer.arrays import tables
from tracer.arrays.spool import BATCH, Spool
from tracer.measure.evidence import Evidence
from tracer.measure.ports import without_multiplexed
from tracer.measure.seconds import SecondTally
from tracer.measure.series import series
from tracer.model.records import Role
from tracer.model.requests import Requests
from tracer.model.sched import Throttles
from tracer.model.table import UNKNOWN, GroupSpans
from tracer.model.timeline import StateRows, Timeline, WaitRows
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND


class TimelineRows:
    def __init__(self, shortest_wait: int, with_states: bool) -> None:
        self._shortest_wait, self._with_states = shortest_wait, with_states
        self._throttles, self._waits, self._requests = Spool(Throttles), Spool(WaitRows), Spool(Requests)
        self._stalls, self._running, self._refills = Spool(StateRows), Spool(StateRows), Spool(GroupSpans)
        self._uses = SecondTally()
        self._seconds: list[int] = []  # those of the selection in which anything was recorded

    def add(self, step: Step) -> None:
        sched, chunk = step.sched, step.chunk
        if step.start < chunk.end and chunk.start < step.end and chunk.start // SECOND not in self._seconds[-1:]:
            self._seconds.append(chunk.start // SECOND)
        is_target, tids = sched.spells.role == Role.TARGET, sched.spells.user_tid
        waits = tables.take(sched.waits, (sched.waits.length >= self._shortest_wait) & is_target[sched.waits.spell])
        self._waits.add(WaitRows(waits.start, waits.end, tids[waits.spell], waits.cpu, waits.throttled))
        self._throttles.add(sched.throttles)
        self._requests.add(step.served.requests)
        self._uses.add(step)
        if self._with_states:
            ran = tables.take(sched.running, sched.running.length > 0)
            own_tids = np.where(is_target, tids, UNKNOWN)
            self._running.add(StateRows(ran.start, ran.end, sched.spells.group[ran.spell], own_tids[ran.spell]))
            stalls, refills = tables.take(sched.stalls, is_target[sched.stalls.spell]), chunk.records.period
            self._stalls.add(StateRows(stalls.start, stalls.end, stalls.group, tids[stalls.spell]))
            self._refills.add(GroupSpans(refills.ts, refills.ts, refills.group))

    def result(self, evidence: Evidence, logged: Requests | None, labels: list[str]) -> Timeline:
        """`logged` are a log's requests, in order of time, to stand in for those of the sockets."""
        uses = self._uses.take()

        def requests() -> Iterator[Requests]:
            if logged is not None:
                return iter(tables.batches(logged, BATCH))
            return (without_multiplexed(batch, evidence.ports.multiplexed_keys) for batch in self._requests)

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
            series=lambda: series(evidence, self._seconds, uses, requests()),
            request_count=len(self._requests if logged is None else logged),
            wait_count=len(self._waits),
        )
