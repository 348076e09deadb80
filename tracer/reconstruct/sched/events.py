"""Lines up every change in a thread's state, by thread and time.

There are three sources. They are numbered as one list, and an event remembers its `source` in it:

    carried:       the last event of each live thread in the previous chunk
    descriptions:  a thread is first seen, or has changed
    switches:      two each, the thread that leaves and then the one that comes

The first two also begin a spell, so for them the same number is the row of that spell.
"""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs
from tracer.model.records import Descriptions, Role, State, Switches
from tracer.model.table import Column, Table


@dataclass(frozen=True)
class Carried(Table):
    tid: Column
    ts: Column
    state: Column
    cpu: Column


@dataclass(frozen=True)
class Events(Table):
    tid: Column
    ts: Column
    state: Column  # that the thread is in from then on
    source: Column


def _joined(first: Column, second: Column, leaving: Column | int, coming: Column | int, switches: int) -> Column:
    """One column of the whole list, in the type of `first`."""
    column = np.empty(len(first) + len(second) + 2 * switches, first.dtype)
    sides = column[len(first) + len(second) :]
    column[: len(first)], column[len(first) : len(first) + len(second)] = first, second
    sides[::2], sides[1::2] = leaving, coming
    return column


def line_up(carried: Carried, seen: Descriptions, switches: Switches) -> Events:
    described, count = len(carried) + len(seen), len(switches)
    # Thread ids and states are small, and narrow columns are quicker to sort and gather.
    tid = _joined(carried.tid.astype(np.int32), seen.tid, switches.prev, switches.next, count)
    ts = _joined(carried.ts, seen.ts, switches.ts, switches.ts, count)
    seen_state = np.where(seen.role == Role.NONE, State.GONE, seen.state)
    state = _joined(carried.state.astype(np.int8), seen_state, switches.state, State.RUNNING, count)

    # In order of time: a description goes before any switch of the same moment, which it was made for.
    watched_sides = np.flatnonzero(tid[described:] != 0)
    first_later_side = np.searchsorted(watched_sides, 2 * np.searchsorted(switches.ts, seen.ts))
    watched_sides += described
    places = np.append(np.zeros(len(carried), np.int64), first_later_side)
    by_time = np.insert(watched_sides, places, np.arange(described))

    source = by_time[runs.key_order(tid[by_time])]
    return Events(tid[source], ts[source], state[source], source)
