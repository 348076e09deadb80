"""A thread that waits for Python's lock wakes every 5 ms to ask again. Those naps are one wait, for the holder.

    nap 5, nap 5, nap 5, sleep 2 until another thread wakes it      is a wait of 17 for that thread

This matters when the holder is throttled on another CPU: the naps would pass for timers that no limit can shorten.
"""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Cause
from tracer.model.sched import Waits
from tracer.model.table import Column, Table
from tracer.units import MS, SECOND, US

LONGEST_NAP = 20 * MS
GLANCE = 200 * US  # a thread that runs for longer between two naps has done some work
ALIKE = 0.2  # the naps of one wait differ by less than this
FEWEST_NAPS = 2
LONGEST_WAIT = 2 * SECOND  # of a thread that naps for ever, no more is remembered


@dataclass(frozen=True)
class _Sleeps(Table):
    tid: Column
    slept_at: Column
    woke_at: Column
    ran_at: Column
    hand_off: Column  # its row among the waits; -1 for a nap


class Polling:
    def __init__(self) -> None:
        self._naps = tables.empty(_Sleeps)  # each thread's last ones in a row

    def began_waiting(self, waits: Waits, is_hand_off: Column, now: int) -> Column:
        """`slept_at`, but for a hand-off that follows naps, that of the first nap."""
        is_nap = (waits.cause == Cause.TIMER) & (waits.start - waits.slept_at <= LONGEST_NAP)
        if not len(nappers := np.union1d(waits.tid[is_nap], self._naps.tid)):
            return waits.slept_at
        rows = np.flatnonzero((is_nap | is_hand_off) & np.isin(waits.tid, nappers))
        fresh = _Sleeps(
            waits.tid[rows], waits.slept_at[rows], waits.start[rows], waits.end[rows], np.where(is_nap[rows], -1, rows)
        )
        sleeps = tables.concat(_Sleeps, [self._naps, fresh])
        sleeps = tables.take(sleeps, runs.key_order(sleeps.tid))

        is_nap, length, is_new_thread = sleeps.hand_off < 0, sleeps.woke_at - sleeps.slept_at, runs.firsts(sleeps.tid)
        follows_nap = runs.previous(is_nap) & (sleeps.slept_at - runs.previous(sleeps.ran_at) < GLANCE)
        is_unlike = is_nap & (abs(length - runs.previous(length)) > ALIKE * length)
        first = runs.latest(is_new_thread | ~follows_nap | is_unlike)
        ends_naps = ~is_nap & (np.arange(len(sleeps)) - first >= FEWEST_NAPS)
        is_open = np.isin(first, first[runs.lasts(is_new_thread) & is_nap])
        self._naps = tables.take(sleeps, is_open & (sleeps.slept_at > now - LONGEST_WAIT))
        began = waits.slept_at.copy()
        began[sleeps.hand_off[ends_naps]] = sleeps.slept_at[first[ends_naps]]
        return began
