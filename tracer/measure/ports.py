"""Requests for each listening port."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.measure.latencies import NO_LATENCIES, Latencies
from tracer.model.records import Transport
from tracer.model.requests import PORT_BITS, PORT_MASK, Requests
from tracer.reconstruct.reconstruction import Step

MOST_LISTENERS = 200  # each takes a quarter of a megabyte; further ones share a row
OTHER_LISTENERS = 0
TRANSPORTS = {int(each): each.name.lower() for each in Transport}


@dataclass(frozen=True)
class Listener:
    transport: str
    port: int | None
    answered: Latencies = NO_LATENCIES
    unread: Latencies = NO_LATENCIES  # from arrival to read; kept once it is seen to be multiplexed
    unanswered: int = 0
    streams: int = 0
    dropped: int = 0
    has_traffic: bool = False  # noted only on kernels that may hide the answers
    is_multiplexed: bool = False

    @property
    def is_untimed(self) -> bool:
        return self.has_traffic and not self.answered.count and not self.streams


@dataclass(frozen=True)
class Ports:
    listeners: list[Listener]
    multiplexed_keys: frozenset[int]
    unmeasured: int  # requests that reach into a gap

    def multiplexed(self) -> list[Listener]:
        return [each for each in self.listeners if each.is_multiplexed]

    def untimed(self) -> list[Listener]:
        return [each for each in self.listeners if each.is_untimed]

    def paired(self) -> Latencies:
        return sum((each.answered for each in self.listeners if not each.is_multiplexed), NO_LATENCIES)

    def unread(self) -> Latencies:
        return sum((each.unread for each in self.multiplexed()), NO_LATENCIES)


def without_multiplexed(requests: Requests, multiplexed: frozenset[int]) -> Requests:
    return tables.take(requests, ~np.isin(requests.listener, list(multiplexed))) if multiplexed else requests


class PortTally:
    def __init__(self) -> None:
        self._listeners: dict[int, Listener] = {}
        self._multiplexed: frozenset[int] = frozenset()
        self._unmeasured = 0

    def _row(self, key: int) -> tuple[int, Listener]:
        if key not in self._listeners and len(self._listeners) >= MOST_LISTENERS:
            key = OTHER_LISTENERS
        fresh = Listener(TRANSPORTS.get(key >> PORT_BITS, "other"), key & PORT_MASK or None)
        return key, self._listeners.setdefault(key, fresh)

    def add(self, step: Step) -> None:
        served, rows = step.served, self._listeners
        self._unmeasured += served.unmeasured
        self._multiplexed = served.multiplexed
        for listener, own in runs.by_key(served.requests.listener):
            key, row = self._row(listener)
            requests = served.requests if len(own) == len(served.requests) else tables.take(served.requests, own)
            rows[key] = replace(row, answered=row.answered + Latencies.of(requests))
        for listener, own in runs.by_key(served.unread.listener):
            key, row = self._row(listener)
            rows[key] = replace(row, unread=row.unread + Latencies.of(tables.take(served.unread, own)))
        unanswered, streams, traffic = (
            Counter(each.tolist()) for each in (served.unanswered, served.streams, served.traffic)
        )
        for listener in dict.fromkeys([*unanswered, *streams, *traffic, *served.dropped]):
            key, row = self._row(listener)
            rows[key] = replace(
                row,
                unanswered=row.unanswered + unanswered[listener],
                streams=row.streams + streams[listener],
                dropped=row.dropped + served.dropped.get(listener, 0),
                has_traffic=row.has_traffic or listener in traffic,
            )

    def result(self) -> Ports:
        spoiled = {key if key in self._listeners else OTHER_LISTENERS for key in self._multiplexed}
        listeners = [replace(row, is_multiplexed=key in spoiled) for key, row in self._listeners.items()]
        return Ports(listeners, self._multiplexed, self._unmeasured)
