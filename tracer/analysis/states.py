"""Turns switches into each thread's stretches of running, waiting and sleeping."""

from dataclasses import dataclass

import numpy as np

from tracer import tables
from tracer.analysis.catalog import Catalog
from tracer.recording.chunk import Chunk
from tracer.records import C
from tracer.tables import Array, Table

UNKNOWN = 4  # a state, after records were lost
SPELL = ("serial", "group", "role", "policy")


@dataclass
class Stretches:
    """Ordered by thread and time. A `spell` is a row of `spells`: one thread in one cgroup, role and policy."""

    spells: Table
    running: Table  # tid, start, end, cpu, spell
    waits: Table  # the same, with first_spell, and the waker and slept_at of a wait that follows a sleep


class StateTracker:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._carried = tables.empty("tid", "ts", "state", "cpu", *SPELL)

    def _events(self, chunk: Chunk) -> Table:
        """Every change of state, by thread and time. `source` is a switch, or ~spell for a description."""
        switch, seen, carried = chunk.tables["switch"], chunk.tables["thread"], self._carried
        described = tables.size(carried) + tables.size(seen)
        sides = np.column_stack((switch["prev"], switch["next"])).ravel()
        sources = np.flatnonzero(sides)
        places = np.searchsorted(sources, 2 * np.searchsorted(switch["ts"], seen["ts"]))
        places = np.append(np.zeros_like(carried["tid"]), places)
        tids = np.insert(sides[sources], places, np.append(carried["tid"], seen["tid"]))
        order = tables.group_order(tids)
        sources = np.insert(sources, places, ~np.arange(described))[order]
        # Descriptions go at the end in reverse, where their negative numbers find them.
        rows = np.where(sources < 0, sources, sources >> 1)

        def column(name: str) -> Array:
            return np.concatenate((switch[name], seen[name][::-1], carried[name][::-1]))[rows]

        state = np.where((sources > 0) & (sources & 1 == 1), C.STATE_RUNNING, column("state"))
        return {"tid": tids[order], "ts": column("ts"), "cpu": column("cpu"), "state": state, "source": rows}

    def _assign_spells(self, events: Table, seen: Table, serials: Array) -> tuple[Table, Table, Array]:
        """The spells, the events less descriptions that repeat a known state, and each thread's last spell."""
        source, state, is_first = events["source"], events["state"], tables.changes(events["tid"])
        described, strangers = np.flatnonzero(source < 0), np.flatnonzero(is_first & (source >= 0))
        found = [self._catalog.serial_of(*row) for row in tables.rows(tables.take(events, strangers), "tid", "ts")]
        threads = self._catalog.threads
        recalled = tables.from_rows(
            ((each, threads[each].group, threads[each].role, threads[each].policy) for each in found), *SPELL
        )
        spells = tables.concat([tables.pick(self._carried, *SPELL), seen | {"serial": serials}, recalled])
        spell = np.full(len(source), -1)
        spell[described] = ~source[described]
        spell[strangers] = np.arange(tables.size(spells) - len(found), tables.size(spells))
        events["spell"] = spell[tables.latest(spell >= 0)]

        is_released = spells["role"][spell[described]] == C.ROLE_NONE
        state[described[is_released]] = C.STATE_GONE
        is_born = np.append(np.zeros_like(self._carried["tid"]), seen["born"])[spell[described]] > 0
        follows_nothing = is_first[described] | np.isin(state[described - 1], (C.STATE_GONE, UNKNOWN))
        keep = np.ones(len(source), bool)
        keep[described] = is_released | is_born | follows_nothing
        return spells, tables.take(events, keep), events["spell"][tables.last_of(is_first)]

    def feed(self, chunk: Chunk, serials: Array, unknown_before: int | None, is_last: bool = False) -> Stretches:
        switch = chunk.tables["switch"]
        spells, events, last_spells = self._assign_spells(self._events(chunk), chunk.tables["thread"], serials)
        time, state, source = events["ts"], events["state"], events["source"]
        is_final = tables.last_of(tables.changes(events["tid"]))
        following = np.where(is_final, chunk.end, np.roll(time, -1))

        ran = np.flatnonzero(state == C.STATE_RUNNING)
        running = {name: events[name][ran] for name in ("tid", "cpu", "spell")}
        running |= {"start": time[ran], "end": following[ran]}

        # Each switch-in ends a wait, which the event before it began or bounds.
        after = ran[(source[ran] >= 0) & ~is_final[ran - 1]]
        after = after[state[after - 1] <= C.STATE_RUNNABLE]
        left_at, has_slept = time[after - 1], state[after - 1] == C.STATE_ASLEEP
        waits = {name: events[name][after] for name in ("tid", "cpu", "spell")}
        waits |= {"end": time[after], "first_spell": events["spell"][after - 1]}
        waits["start"] = np.maximum(waits["end"] - switch["waited"][source[after]], left_at)
        waits["start"] = np.where(has_slept, waits["start"], left_at)
        waits |= {"slept_at": left_at, "waker": switch["waker"][source[after]] * has_slept}

        final = tables.take(events, is_final)
        if is_last:  # nothing is left to end these waits
            queued = tables.take(final, final["state"] == C.STATE_RUNNABLE)
            queued |= {"start": queued["ts"], "slept_at": queued["ts"], "first_spell": queued["spell"]}
            waits = tables.concat([waits, queued | {"end": 0 * queued["ts"] + chunk.end, "waker": 0 * queued["ts"]}])
        self._note_lifetimes(spells, events, is_final)
        self._carry(final | tables.take(spells, last_spells), chunk.end, unknown_before)
        return Stretches(spells, running, waits)

    def _note_lifetimes(self, spells: Table, events: Table, is_final: Array) -> None:
        is_gone = events["state"] == C.STATE_GONE
        is_new = tables.changes(events["tid"]) & (events["spell"] >= tables.size(self._carried))
        # An ended id comes back when another thread of its process execs.
        notable = tables.take(events, is_gone | is_new | np.roll(is_gone & ~is_final, 1))
        for spell, time, state in tables.rows(notable, "spell", "ts", "state"):
            self._catalog.threads[spells["serial"][spell]].until = time if state == C.STATE_GONE else None

    def _carry(self, final: Table, now: int, unknown_before: int | None) -> None:
        is_alive = final["state"] != C.STATE_GONE
        if unknown_before is not None:
            final["state"] = np.where(final["ts"] < unknown_before, UNKNOWN, final["state"])
        final["ts"] = np.where(final["state"] == C.STATE_RUNNING, now, final["ts"])
        self._carried = tables.take(tables.pick(final, *self._carried), is_alive)
