"""Turns switches into each thread's stretches of running and waiting.

With the events of one thread in a row, each lasts until the next:

    event      running at 10   asleep at 14   running at 30, having waited 5   runnable at 32   running at 38
    stretch    runs 10 to 14                  waits 25 to 30, runs 30 to 32                     waits 32 to 38, runs on
"""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Descriptions, Role, State, Switches
from tracer.model.sched import Spells, Thread, ThreadSpans, Waits
from tracer.model.table import Column
from tracer.model.trace import Chunk
from tracer.reconstruct.sched.events import Carried, Events, line_up
from tracer.reconstruct.sched.threads import ThreadTracker


@dataclass(frozen=True)
class Stretches:
    threads: list[Thread]  # that are new or have changed
    spells: Spells
    running: ThreadSpans  # cut at the chunk's ends
    waits: Waits  # that ended in the chunk, whole


@dataclass(frozen=True)
class _Lined:
    """One chunk's events, with what the steps below all need to know of them."""

    events: Events
    spell: Column  # of each event
    is_last: Column  # of its thread
    described: int  # sources below this number are not switches
    cpus: Column  # of those sources, then of each switch

    def cpu_of(self, sources: Column) -> Column:
        row = (sources + self.described) >> 1  # two sources to a switch
        is_described = np.flatnonzero(sources < self.described)
        row[is_described] = sources[is_described]
        cpus: Column = self.cpus[row]
        return cpus


class StateTracker:
    def __init__(self, until: int) -> None:
        self._threads = ThreadTracker(until)
        self.identify, self.name_of = self._threads.identify, self._threads.name_of
        self.carried, self._carried_spells = tables.empty(Carried), tables.empty(Spells)

    def feed(self, chunk: Chunk, unknown_before: int | None, is_last: bool) -> Stretches:
        seen, switches = chunk.records.thread, chunk.records.switch
        described_spells = self._threads.describe(seen)
        self._threads.rename(chunk.records.name)
        events = line_up(self.carried, seen, switches)
        described = len(self.carried) + len(seen)
        spells, begun_at, begun = self._find_spells(events, described, described_spells)
        last_spells = begun[runs.lasts(runs.firsts(events.tid[begun_at]))]

        # A spell holds from its event to the next one that begins a spell.
        repeats = self._repeats(events, begun_at[begun < described], seen)
        if len(repeats):
            begun_at = begun_at - np.searchsorted(repeats, begun_at)
            events = Events(*(np.delete(column, repeats) for column in tables.columns(events).values()))
        spell = np.repeat(begun, np.diff(begun_at, append=len(events)))
        cpus = np.concatenate((self.carried.cpu, seen.cpu, switches.cpu))
        lined = _Lined(events, spell, runs.lasts(runs.firsts(events.tid)), described, cpus)

        running, waits = _stretches(lined, switches, chunk.end)
        if is_last:
            waits = tables.concat(Waits, [waits, _unfinished_waits(lined, chunk.end)])
            waits = tables.take(waits, runs.key_order(waits.tid))
        self._note_lives(lined, spells)
        self._carry(lined, tables.take(spells, last_spells), chunk.end, unknown_before)
        return Stretches(self._threads.take_changes(), spells, running, waits)

    def _find_spells(self, events: Events, described: int, described_spells: Spells) -> tuple[Spells, Column, Column]:
        """The spells, the events at which one begins, and which one that is."""
        begun_at = np.flatnonzero((events.source < described) | runs.firsts(events.tid))
        begun = events.source[begun_at]
        strangers = np.flatnonzero(begun >= described)  # their first event is a switch
        recalled = self._threads.recall(events.tid[begun_at[strangers]], events.ts[begun_at[strangers]])
        begun[strangers] = described + np.arange(len(strangers))
        spells = tables.concat(Spells, [self._carried_spells, described_spells, recalled])
        return replace(spells, is_exempt=spells.is_exempt > 0), begun_at, begun

    def _repeats(self, events: Events, rows: Column, seen: Descriptions) -> Column:
        """Those descriptions that only guess at a state that the switches have told already."""
        rows = rows[events.source[rows] >= len(self.carried)]
        description = events.source[rows] - len(self.carried)
        is_threads_first = (rows == 0) | (events.tid[rows - 1] != events.tid[rows])
        before = events.state[rows - 1]
        is_news = (seen.role[description] == Role.NONE) | (seen.born[description] > 0)
        repeats: Column = rows[~(is_news | is_threads_first | (before == State.GONE) | (before == State.UNKNOWN))]
        return repeats

    def _note_lives(self, lined: _Lined, spells: Spells) -> None:
        """A thread ends at a GONE. Its id comes back with any later event, when another thread of its process execs."""
        events = lined.events
        endings, firsts = np.flatnonzero(events.state == State.GONE), np.flatnonzero(runs.previous(lined.is_last))
        newcomers = firsts[events.source[firsts] >= len(self.carried)]
        rows = np.unique(np.concatenate((endings, endings[~lined.is_last[endings]] + 1, newcomers)))
        serials = spells.serial[lined.spell[rows]]
        for tid, serial, time, state in tables.rows(events.tid[rows], serials, events.ts[rows], events.state[rows]):
            self._threads.note_life(tid, serial, time if state == State.GONE else None)

    def _carry(self, lined: _Lined, last_spells: Spells, now: int, unknown_before: int | None) -> None:
        last = tables.take(lined.events, lined.is_last)
        state = last.state if unknown_before is None else np.where(last.ts < unknown_before, State.UNKNOWN, last.state)
        since = np.where(state == State.RUNNING, now, last.ts)  # running has been reported up to now
        is_alive = last.state != State.GONE
        self.carried = tables.take(Carried(last.tid, since, state, lined.cpu_of(last.source)), is_alive)
        self._carried_spells = tables.take(last_spells, is_alive)


def _stretches(lined: _Lined, switches: Switches, now: int) -> tuple[ThreadSpans, Waits]:
    events = lined.events
    ran = np.flatnonzero(events.state == State.RUNNING)
    source, before = events.source[ran], ran - 1
    end = events.ts.take(ran + 1, mode="clip")
    end[lined.is_last[ran]] = now
    running = ThreadSpans(events.ts[ran], end, events.tid[ran].astype(np.int64), lined.cpu_of(source), lined.spell[ran])

    # Each switch-in ends a wait, which the event before it began or bounds.
    state_before = events.state[before]
    ends_a_wait = (source >= lined.described) & ~lined.is_last[before] & (state_before <= State.RUNNABLE)
    rows = np.flatnonzero(ends_a_wait)
    before, has_slept = before[rows], state_before[rows] == State.ASLEEP
    switch = (source[rows] - lined.described) >> 1
    left_at, came_at = events.ts[before], running.start[rows]
    waits = Waits(
        start=np.where(has_slept, np.maximum(came_at - switches.waited[switch], left_at), left_at),
        end=came_at,
        tid=running.tid[rows],
        cpu=running.cpu[rows],
        spell=running.spell[rows],
        first_spell=lined.spell[before],
        slept_at=left_at,
        waker=switches.waker[switch] * has_slept,
        cause=switches.cause[switch],
    )
    return running, waits


def _unfinished_waits(lined: _Lined, now: int) -> Waits:
    """At the end of the trace, nothing is left to end them."""
    rows = np.flatnonzero(lined.is_last & (lined.events.state == State.RUNNABLE))
    queued, spell = tables.take(lined.events, rows), lined.spell[rows]
    return Waits(
        start=queued.ts,
        end=np.full(len(rows), now),
        tid=queued.tid.astype(np.int64),
        cpu=lined.cpu_of(queued.source),
        spell=spell,
        first_spell=spell,
        slept_at=queued.ts,
        waker=np.zeros(len(rows), np.int64),
        cause=np.zeros(len(rows), np.int64),
    )
