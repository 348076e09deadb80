"""A row for each listed cgroup in each second of its life."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import between
from tracer.measure.bounds import exact_lower_bounds
from tracer.measure.evidence import Evidence
from tracer.measure.seconds import SecondsUse
from tracer.model.requests import Ending, Requests
from tracer.model.summary import UsualPercentiles
from tracer.model.table import UNKNOWN, Column, GroupSpans, Spans
from tracer.model.timeline import SeriesRow
from tracer.units import LONGEST_TIME, SECOND


@dataclass(frozen=True)
class _Brief(GroupSpans):
    ending: Column


def _by_second(batches: Iterable[Requests]) -> Iterator[tuple[int, _Brief]]:
    held = tables.empty(_Brief)
    for batch in batches:
        held = tables.concat(_Brief, [held, _Brief(batch.start, batch.end, batch.group, batch.ending)])
        edges = np.flatnonzero(runs.firsts(held.start // SECOND))
        for first, end in pairwise(edges):
            yield int(held.start[first] // SECOND), tables.take(held, slice(first, end))
        held = tables.take(held, slice(edges[-1] if len(edges) else 0, None))
    if len(held):
        yield int(held.start[0] // SECOND), held


def _latencies_under(evidence: Evidence, requests: _Brief) -> dict[int, list[_Brief]]:
    """By each group that they were served in or under. Those that a log could not place are under UNKNOWN."""
    found = defaultdict(list)
    for group, rows in runs.by_key(requests.group):
        own = tables.take(requests, rows)
        for each in evidence.cgroups.lineage(group):
            found[each].append(own)
    return found


def series(
    evidence: Evidence, seconds: list[int], uses: dict[int, dict[int, SecondsUse]], requests: Iterable[Requests]
) -> Iterator[list[SeriesRow]]:
    groups = np.array(evidence.listed_groups, np.int64)
    known = [evidence.cgroups[group] for group in evidence.listed_groups]
    lives = tables.from_rows(Spans, [(each.since, each.removed_at or LONGEST_TIME) for each in known])
    bursts = tables.sorted_by(evidence.bursts, evidence.bursts.group, evidence.bursts.start)
    stalled_groups, keys = np.unique(bursts.group, return_inverse=True)
    stalls, by_second = Intervals(bursts, keys), _by_second(requests)
    upcoming = next(by_second, None)
    for second in seconds:
        start, end = max(second * SECOND, evidence.start), min((second + 1) * SECOND, evidence.end)
        while upcoming and upcoming[0] < second:
            upcoming = next(by_second, None)
        served = _latencies_under(evidence, upcoming[1]) if upcoming and upcoming[0] == second else {}
        alive = groups[(lives.start < end) & (lives.end >= start) & (end > start)]
        key, whole = runs.places_in(stalled_groups, alive), Spans(np.full(len(alive), start), np.full(len(alive), end))
        stalled, unseen = (
            stalls.covered(whole, np.maximum(key, 0)) * (key >= 0),
            evidence.gaps.unseen(between(start, end)),
        )
        rows = []
        for group, time in tables.rows(alive, stalled):
            own = tables.concat(_Brief, [*served.get(group, ()), *served.get(UNKNOWN, ())])
            found, use = exact_lower_bounds(own.length, own.ending), uses.get(second, {}).get(group, SecondsUse())
            row = SeriesRow(
                cgroup=evidence.path(group),
                start_ns=start,
                end_ns=end,
                unseen_ns=int(unseen[0]),
                stalled_ns=time,
                cpu_ns=use.cpu,
                runqueue_ns=use.runqueue,
                requests=evidence.known_count(int(np.count_nonzero(own.ending == Ending.WHOLE))),
                latency_ns=UsualPercentiles(found.p50, found.p90, found.p99),
            )
            rows.append(row)
        yield rows
