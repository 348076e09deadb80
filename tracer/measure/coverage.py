"""Whether requests came often enough, and at the right times, to show what the stalls do."""

import numpy as np

from tracer.model.table import Column, Spans
from tracer.units import LONGEST_TIME, MS, SECOND

SLOT = 250 * MS  # arrivals are remembered only this finely
NEARBY = 2 * SECOND


def slots_of(arrivals: Column) -> Column:
    """The start of each slot that has one."""
    if not len(arrivals):
        return arrivals
    slots = arrivals // SLOT
    filled: Column = (np.flatnonzero(np.bincount(slots - slots.min())) + slots.min()) * SLOT
    return filled


def share_amid(bursts: Spans, slots: Column) -> float:
    """How much of the stalled time had a request shortly before it and shortly after; all, if there is none."""
    slots = np.concatenate(([-LONGEST_TIME], np.sort(slots), [LONGEST_TIME]))
    middles = (bursts.start + bursts.end) // 2
    before, after = slots[np.searchsorted(slots, middles, "right") - 1], slots[np.searchsorted(slots, middles - SLOT)]
    is_amid = (before > middles - NEARBY) & (after < middles + NEARBY)
    return float(bursts.length[is_amid].sum() / total) if (total := bursts.length.sum()) else 1.0
