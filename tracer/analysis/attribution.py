"""Splits requests into the four parts."""

import numpy as np

from tracer import tables
from tracer.analysis.history import History
from tracer.analysis.intervals import disjoint, lengths
from tracer.tables import Array, Table

PARTS = ("running", "throttled", "runqueue", "blocked")


def main_culprits(delays: Table, count: int) -> Array:
    """For each request, the group that held it longest; 0 if none did."""
    culprits, longest = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for group in np.unique(delays["group"]).tolist():
        held = tables.sum_by(delays["request"], lengths(delays) * (delays["group"] == group), count)
        culprits[held > longest] = group
        longest = np.maximum(longest, held)
    return culprits


def measure(exchanges: Table, history: History) -> tuple[Table, Table]:
    """The requests with their parts, and when each `request` was held and by which group."""
    exchanges = tables.take(exchanges, tables.group_order(exchanges["reader"]))  # lookups run faster in order
    count, start = tables.size(exchanges), exchanges["start"]
    end = np.maximum(exchanges["end"], start)
    handed = np.flatnonzero(exchanges["sender"] != exchanges["reader"])
    senders, read = exchanges["sender"][handed], np.minimum(exchanges["read"], end)[handed]
    handover = end.copy()
    handover[handed] = history.wakes.last_start(senders, read, end[handed])

    request = np.append(np.arange(count), handed)
    turns = np.append(exchanges["reader"], senders), np.append(start, handover[handed]), np.append(handover, end[handed])
    running = tables.sum_by(request, history.running.covered(*turns), count)
    waiting = tables.sum_by(request, history.waiting.covered(*turns), count)
    own, passed_on = history.throttled.parts(*turns), history.inherited.parts(*turns)
    runqueue = np.maximum(waiting - tables.sum_by(request[own["span"]], lengths(own), count), 0)

    # Until then, the request was with the threads that woke the sender, or queued behind its earlier work.
    between = tables.concat([history.inherited.parts(senders, start[handed], handover[handed]), history.throttled.parts(senders, read, handover[handed])])
    delays = tables.concat([own, passed_on, between | {"span": between["span"] + count}])
    delays = disjoint(delays | {"request": request[delays["span"]]}, "request")
    latency = end - start
    running = np.minimum(running, latency)
    runqueue = np.minimum(runqueue, latency - running)
    throttled = np.minimum(tables.sum_by(delays["request"], lengths(delays), count), latency - running - runqueue)
    parts = dict(zip(PARTS, (running, throttled, runqueue, latency - running - throttled - runqueue), strict=True))
    extras = {"end": end, "own_cpu": np.minimum(exchanges["own_cpu"], running), "culprit": main_culprits(delays, count)}
    return exchanges | parts | extras | {"unread": np.minimum(exchanges["read"], end) - start}, delays
