"""Totals for each thread, and the cgroups that the target was in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import EXEMPT_POLICIES, Role
from tracer.model.requests import Parts
from tracer.model.sched import Thread
from tracer.model.table import Column, Spans, Table
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.reconstruction import Step
from tracer.reconstruct.watermark import watermark

MOST_ENDED_THREADS = 10_000  # past twice this, the briefest are no longer listed, which keeps a fork storm in bounds


@dataclass(frozen=True)
class SpellTimes(Table):
    """A row for each spell of a step."""

    running: Column
    throttled: Column
    runqueue: Column


def spell_times(step: Step) -> SpellTimes:
    running, waits, count = step.sched.running, step.sched.waits, len(step.sched.spells)
    throttled = runs.sum_by_runs(waits.spell, waits.throttled, count)
    waited = runs.sum_by_runs(waits.spell, waits.length, count)
    return SpellTimes(runs.sum_by_runs(running.spell, running.length, count), throttled, waited - throttled)


class ThreadUse(NamedTuple):
    thread: Thread
    times: Parts[int]
    exempt_policy: str | None  # one that it ran under and that CPU limits do not hold


@dataclass(frozen=True)
class Threads:
    of_target: list[ThreadUse]  # that lived within the selection
    groups: frozenset[int]  # that they were in
    forgotten: int  # ended ones that are no longer listed


@dataclass(slots=True)
class _Entry:
    thread: Thread
    running: int = 0
    throttled: int = 0
    runqueue: int = 0
    exempt_policy: str | None = None


class ThreadTally:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}  # by serial number
        self._groups: set[int] = set()
        self._forgotten = 0
        self._room = 2 * MOST_ENDED_THREADS

    def name(self, serial: int) -> str:
        return self._entries[serial].thread.comm

    def add(self, step: Step, times: SpellTimes) -> None:
        spells, seen = step.sched.spells, step.chunk.records.thread
        is_selected = step.chunk.end > step.start or not step.start
        for thread in step.sched.threads:
            entry = self._entries.setdefault(thread.serial, _Entry(thread))
            if is_selected and entry.thread.role == Role.TARGET and entry.thread.was_target:
                self._groups.add(entry.thread.group)  # which it may be leaving
            entry.thread = thread
        was_there = (seen.role == Role.TARGET) & (seen.ts <= step.end) & ((seen.ts >= step.start) | (not step.start))
        self._groups.update(seen.group[was_there].tolist())

        active = np.flatnonzero(times.running + times.throttled + times.runqueue)
        own = tables.take(times, active)
        for serial, is_exempt, running, throttled, runqueue in tables.rows(
            spells.serial[active], spells.is_exempt[active], own.running, own.throttled, own.runqueue
        ):
            entry = self._entries[serial]
            entry.running += running
            entry.throttled += throttled
            entry.runqueue += runqueue
            if is_exempt:
                entry.exempt_policy = EXEMPT_POLICIES.get(entry.thread.policy, entry.exempt_policy)
        if len(self._entries) > self._room:
            self._forget_briefest(step)

    def _forget_briefest(self, step: Step) -> None:
        """Those that have just ended are spared, since the period that they ran in may not be over."""
        long_ago = watermark(step.chunk.start)
        ended = [e for e in self._entries.values() if e.thread.until is not None and e.thread.until < long_ago]
        ended.sort(key=lambda entry: entry.running * entry.thread.was_target)
        for entry in ended[:-MOST_ENDED_THREADS]:
            del self._entries[entry.thread.serial]
            self._forgotten += entry.thread.was_target and (entry.thread.until or 0) >= step.start
        self._room = len(self._entries) + MOST_ENDED_THREADS

    def result(self, start: int, end: int, gaps: Gaps) -> Threads:
        lives = {
            serial: (max(thread.since, start), end if thread.until is None else min(thread.until, end))
            for serial, entry in self._entries.items()
            if (thread := entry.thread).was_target
        }
        lives = {serial: life for serial, life in lives.items() if life[0] <= life[1]}
        spans, uses = tables.from_rows(Spans, list(lives.values())), []
        for serial, seen in zip(lives, (spans.length - gaps.unseen(spans)).tolist(), strict=True):
            entry = self._entries[serial]
            asleep = max(seen - entry.running - entry.throttled - entry.runqueue, 0)
            times = Parts(entry.running, entry.throttled, entry.runqueue, asleep)
            uses.append(ThreadUse(entry.thread, times, entry.exempt_policy))
        groups = self._groups | {each.thread.group for each in uses if each.thread.role == Role.TARGET}
        return Threads(uses, frozenset(groups), self._forgotten)
