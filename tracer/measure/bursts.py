"""Each cgroup's stalls in wall-clock time, and how many requests each delayed."""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import union_by_group
from tracer.model.requests import Delays, Requests
from tracer.model.sched import Bursts
from tracer.model.table import GroupSpans
from tracer.units import LONGEST_TIME

PAGE = 512  # older bursts are put away in pages of this many, so that a long trace is not rewritten at every step


class BurstTally:
    def __init__(self) -> None:
        self._recent = tables.empty(Bursts)
        self._pages: list[Bursts] = []  # the oldest first, each in order of end

    def _reopen(self, since: int) -> Bursts:
        """At least all those that end at `since` or later, in order of group and time."""
        reopened = [self._recent]
        while self._pages and self._pages[-1].end[-1] >= since:
            reopened.append(self._pages.pop())
        bursts = tables.concat(Bursts, reopened)
        return tables.sorted_by(bursts, bursts.group, bursts.start)

    def _put_away(self, bursts: Bursts) -> None:
        if len(bursts) > 2 * PAGE:
            by_end = np.argsort(bursts.end, kind="stable")
            self._pages.append(tables.take(bursts, by_end[:-PAGE]))
            bursts = tables.take(bursts, by_end[-PAGE:])
        self._recent = bursts

    def add(self, held: GroupSpans) -> None:
        if len(held):
            old = self._reopen(int(held.start.min()))
            merged, went_into = union_by_group(tables.concat(GroupSpans, [old, held]))
            delayed = runs.sum_by(went_into[: len(old)], old.delayed, len(merged))
            self._put_away(Bursts(merged.start, merged.end, merged.group, delayed))

    def blame(self, delays: Delays) -> None:
        """Counts each request once for every burst in which it was held."""
        if len(delays):
            bursts = self._reopen(int(delays.start.min()))
            groups, keys = np.unique(bursts.group, return_inverse=True)
            key = runs.places_in(groups, delays.group)
            delays, key = tables.take(delays, key >= 0), key[key >= 0]
            found = Intervals(bursts, keys).overlaps(delays, key)
            is_first = runs.firsts(found.span)
            pairs = np.unique(delays.request[found.span[is_first]] * len(bursts) + found.row[is_first])
            counts = np.bincount(pairs % max(len(bursts), 1), minlength=len(bursts))
            self._put_away(replace(bursts, delayed=bursts.delayed + counts))

    def result(self, since: int = -LONGEST_TIME) -> Bursts:
        """In order of time. `since` may leave out those that ended before it."""
        bursts = tables.concat(Bursts, [*(page for page in self._pages if page.end[-1] > since), self._recent])
        return tables.sorted_by(bursts, bursts.start, bursts.group)


def recounted(bursts: Bursts, requests: Requests) -> Bursts:
    """Counts other requests instead, each in every burst of its culprit that it overlaps."""
    delayed, rows_of = np.zeros(len(bursts), np.int64), dict(runs.by_key(bursts.group))
    held = np.flatnonzero(requests.throttled)
    for group, own in runs.by_key(requests.culprit[held]):
        if (rows := rows_of.get(group)) is not None:
            begun = np.searchsorted(np.sort(requests.start[held[own]]), bursts.end[rows])
            delayed[rows] = begun - np.searchsorted(np.sort(requests.end[held[own]]), bursts.start[rows], "right")
    return replace(bursts, delayed=delayed)
