"""When data is final.

A record can change what came before it: a throttle is dated by the first sighting of its queue, its end is made exact
by the next, and a gap is found only once the records after it arrive. So sightings, cgroups and gaps are read as they
come, and everything else is held back. The watermark is the latest time less HOLD_BACK. A chunk becomes a step once the
watermark has passed its end, and nothing in a step is ever revised.
"""

from tracer.model.limits import LONGEST_PERIOD

HOLD_BACK = LONGEST_PERIOD  # the period timer sights every throttled queue, so none stays unseen for longer


def watermark(now: int) -> int:
    return now - HOLD_BACK
