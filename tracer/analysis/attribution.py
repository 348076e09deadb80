"""Splits requests into the four parts."""

import numpy as np

from tracer import tables
from tracer.analysis.history import History, Track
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


def _turns(
    exchanges: Table, request: Array, tids: Array, starts: Array, ends: Array
) -> tuple[Array, tuple[Array, ...]]:
    """Spans of threads' time that count toward requests, less the time out at another service."""
    call_start, call_end = exchanges["call_start"][request], exchanges["call_end"][request]
    # One sent before the request was read is some other request's.
    split = np.flatnonzero((call_end > call_start) & (call_start >= exchanges["read"][request]))
    before = ends.copy()
    before[split] = np.minimum(ends, call_start)[split]
    after = np.maximum(starts, call_end)[split]
    spans = np.append(tids, tids[split]), np.append(starts, after), np.append(before, ends[split])
    return np.append(request, request[split]), spans


def _held(track: Track, request: Array, spans: tuple[Array, ...]) -> Table:
    found = track.parts(*spans)
    return found | {"request": request[found["span"]]}


def measure(exchanges: Table, history: History) -> tuple[Table, Table]:
    """The requests with their parts, and when each `request` was held and by which group."""
    exchanges = tables.take(exchanges, tables.group_order(exchanges["reader"]))  # lookups run faster in order
    count, start = tables.size(exchanges), exchanges["start"]
    end = np.maximum(exchanges["end"], start)
    handed = np.flatnonzero(exchanges["sender"] != exchanges["reader"])
    senders, read = exchanges["sender"][handed], np.minimum(exchanges["read"], end)
    handover = end.copy()
    handover[handed] = history.wakes.last_start(senders, read[handed], end[handed])

    both = np.append(np.arange(count), handed), np.append(exchanges["reader"], senders)
    request, spans = _turns(exchanges, *both, np.append(start, handover[handed]), np.append(handover, end[handed]))
    running = tables.sum_by(request, history.running.covered(*spans), count)
    waiting = tables.sum_by(request, history.waiting.covered(*spans), count)
    own = _held(history.throttled, request, spans)
    runqueue = np.maximum(waiting - tables.sum_by(own["request"], lengths(own), count), 0)

    # Until the handover, the request was with the threads that woke the sender, or behind its earlier work.
    waiting_for_sender = _turns(exchanges, handed, senders, read[handed], handover[handed])
    indirect = [_held(track, *waiting_for_sender) for track in (history.inherited, history.throttled)]
    delays = disjoint(tables.concat([own, _held(history.inherited, request, spans), *indirect]), "request")
    latency = end - start
    running = np.minimum(running, latency)
    runqueue = np.minimum(runqueue, latency - running)
    throttled = np.minimum(tables.sum_by(delays["request"], lengths(delays), count), latency - running - runqueue)
    parts = dict(zip(PARTS, (running, throttled, runqueue, latency - running - throttled - runqueue), strict=True))
    extras = {"end": end, "own_cpu": np.minimum(exchanges["own_cpu"], running), "culprit": main_culprits(delays, count)}
    was_read_seen = exchanges["bytes_in"] > 0
    extras["unread"] = np.where(was_read_seen, read - start, -1)
    extras["bytes_in"] = np.where(was_read_seen, exchanges["bytes_in"], -1)
    return exchanges | parts | extras, delays
