"""The paths of the slowest requests, for the exports."""

from dataclasses import replace

import numpy as np

from tracer.arrays import tables
from tracer.model.requests import INNER, Requests, Segments
from tracer.model.table import Column
from tracer.reconstruct.requests.serving import Served

MOST_PATHS = 1000  # for the outer tier, and as many for inner ones
STEP_SEGMENTS = 100_000  # once a step's slowest have this many, its others get no path
ID_BITS, SPREAD = 53, 0x9E3779B97F4A7C1  # an id is exact as a JSON number


def ids_of(requests: Requests) -> Column:
    """Made from the arrival and the socket, so that a request has the same one however a recording is cut."""
    ids: Column = (requests.start + requests.socket * SPREAD) & (1 << ID_BITS) - 1
    return ids


class SlowPaths:
    def __init__(self) -> None:
        self._slowest = {tier: tables.empty(Requests) for tier in (0, INNER)}
        self._segments: list[Segments] = []
        self._room = STEP_SEGMENTS

    def _admit(self, requests: Requests, is_wanted: Column, tier: int) -> Column:
        """The rows that are among the slowest so far, the slowest first."""
        known = self._slowest[tier]
        least = known.length[-1] if len(known) == MOST_PATHS else -1
        rows = np.flatnonzero(is_wanted & (requests.listener & INNER == tier) & (requests.length > least))
        every = tables.concat(Requests, [known, tables.take(requests, rows)])
        kept = np.lexsort((every.start, -every.length))[:MOST_PATHS]
        self._slowest[tier] = tables.take(every, kept)
        admitted: Column = rows[kept[kept >= len(known)] - len(known)]
        return admitted

    def add(self, served: Served) -> None:
        requests = served.requests
        is_wanted = ~np.isin(requests.listener, list(served.multiplexed))
        for tier in self._slowest if len(requests) else ():
            rows, size, made = self._admit(requests, is_wanted, tier), 4, 0
            while len(rows) and made < STEP_SEGMENTS:  # a few first, since one path may be very long
                found, rows, size = served.paths_of(rows[:size]), rows[size:], 8 * size
                self._segments.append(replace(found, request=ids_of(tables.take(requests, found.request))))
                made += len(found)
            self._room -= made
        if self._room < 0:
            self._segments = [self.result(tables.concat(Requests, self._slowest.values()))]
            self._room = len(self._segments[0]) + STEP_SEGMENTS

    def slowest(self) -> Requests:
        return tables.concat(Requests, self._slowest.values())

    def result(self, requests: Requests) -> Segments:
        """For some of the slowest."""
        segments = tables.concat(Segments, self._segments)
        return tables.take(segments, np.isin(segments.request, ids_of(requests)))
