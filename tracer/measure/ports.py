"""Requests for each listening port, and which of them count."""

from collections import Counter, defaultdict
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tracer.arrays import runs, tables
from tracer.measure.latencies import NO_LATENCIES, Latencies, narrowed
from tracer.model.limits import USUAL_PERIOD
from tracer.model.records import Transport
from tracer.model.requests import INNER, PORT_BITS, PORT_MASK, TRANSPORT_MASK, Party, Requests, TimerSigns
from tracer.model.table import Column
from tracer.reconstruct.reconstruction import Step
from tracer.reconstruct.requests.measuring import Measured

LISTED = 200  # the busiest; the others share a row
MOST_PARTIES = 10_000
PIECES = 16  # of one listener's latencies, before they are added up
OTHER_LISTENERS = 0
COUNTED = ("unanswered", "streams", "unrequested", "dropped", "missed")
TRANSPORTS = {int(each): each.name.lower() for each in Transport}
# Timers are suspected if a few requests prove one, if most outlast their thread's other work, or if the threads are
# mostly busy even with no request.
FEWEST_IDLED, IDLED_SHARE, OUTLASTED_SHARE = 3, 0.01, 0.5
SHORTEST_FREE_SHARE, BACKGROUND_SHARE = 0.01, 0.5
ONE_STALL, NEARLY_ALWAYS = 2 * USUAL_PERIOD, 0.9  # so little work may be one garbage collection that was throttled


@dataclass(frozen=True)
class Listener:
    key: int
    timed: Latencies = NO_LATENCIES
    unread: Latencies = NO_LATENCIES  # from arrival to read; kept once it is seen to be multiplexed
    unanswered: int = 0
    streams: int = 0
    unrequested: int = 0
    dropped: int = 0
    missed: int = 0
    has_traffic: bool = False  # noted only on kernels that may hide the answers
    is_multiplexed: bool = False
    is_sealed: bool = False

    @property
    def transport(self) -> str:
        return TRANSPORTS.get((self.key & TRANSPORT_MASK) >> PORT_BITS, "other")

    @property
    def port(self) -> int | None:
        return self.key & PORT_MASK or None

    @property
    def is_inner(self) -> bool:
        return bool(self.key & INNER)

    @property
    def is_untimed(self) -> bool:
        return self.has_traffic and not self.timed.count and not self.streams

    @property
    def is_timed(self) -> bool:
        return bool(self.timed.total) and not self.is_multiplexed and not self.is_untimed


def _folded(listeners: list[Listener], key: int) -> Listener:
    timed = Latencies.together([each.timed for each in listeners if each.is_timed])
    counts: dict[str, Any] = {name: sum(getattr(each, name) for each in listeners) for name in COUNTED}
    return Listener(key, timed, **counts)


@dataclass(frozen=True)
class Ports:
    listeners: list[Listener]  # the busiest first
    unmeasured: int  # requests that reach into a gap
    parties: dict[int, Party]  # by the reason that a wait for them has
    signs: TimerSigns

    @cached_property
    def is_entered(self) -> bool:
        """If nothing comes from outside, as when the load tool is part of the target, the inner requests count."""
        return any(not each.is_inner and (each.is_timed or each.is_multiplexed) for each in self.listeners)

    @cached_property
    def entries(self) -> list[Listener]:
        return [each for each in self.listeners if not (each.is_inner and self.is_entered)]

    def listed(self) -> list[Listener]:
        rest = self.listeners[LISTED:]
        tiers = (([each for each in rest if each.key & INNER == tier], tier) for tier in (0, INNER))
        return self.listeners[:LISTED] + [_folded(own, OTHER_LISTENERS | tier) for own, tier in tiers if own]

    def multiplexed(self) -> list[Listener]:
        return [each for each in self.entries if each.is_multiplexed]

    def sealed(self) -> list[Listener]:
        return [each for each in self.entries if each.is_sealed and each.is_timed]

    def untimed(self) -> list[Listener]:
        return [each for each in self.entries if each.is_untimed]

    def paired(self) -> Latencies:
        return Latencies.together([each.timed for each in self.entries if each.is_timed])

    def unread(self) -> Latencies:
        return Latencies.together([each.unread for each in self.multiplexed()])

    def is_counted(self, listeners: Column) -> Column:
        return np.isin(listeners, [each.key for each in self.entries if each.is_timed])

    def counted(self, requests: Requests) -> Requests:
        """Each request once, where it enters the target."""
        return tables.take(requests, self.is_counted(requests.listener))

    def inner(self, requests: Requests) -> Requests:
        keys = [each.key for each in self.listeners if each.is_timed and each.is_inner and self.is_entered]
        return tables.take(requests, np.isin(requests.listener, keys))

    @property
    def has_background_work(self) -> bool:
        """On the threads that serve requests, so that what a request used itself cannot be told."""
        signs = self.signs
        share = BACKGROUND_SHARE if signs.free_work > ONE_STALL else NEARLY_ALWAYS
        is_busy = signs.free_work > share * signs.free_time
        return is_busy and signs.free_time > SHORTEST_FREE_SHARE * signs.time

    @property
    def may_hide_timers(self) -> bool:
        signs = self.signs
        is_proven = signs.idled >= max(FEWEST_IDLED, IDLED_SHARE * signs.requests)
        return is_proven or signs.outlasted > OUTLASTED_SHARE * signs.requests or self.has_background_work


def _by_listener(measured: Measured) -> dict[int, Latencies]:
    requests, found = measured.requests, {}
    for listener, own in runs.by_key(requests.listener):
        if len(own) == len(requests):
            return {listener: Latencies.of(requests, measured.breakdown)}
        found[listener] = Latencies.of(tables.take(requests, own), narrowed(measured.breakdown, own, len(requests)))
    return found


class PortTally:
    def __init__(self) -> None:
        self._timed: dict[int, list[Latencies]] = defaultdict(list)
        self._unread: dict[int, list[Latencies]] = defaultdict(list)
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)  # by the name that a Listener gives them
        self._evident: set[int] = set()  # any other takes only messages that need no answer
        self._multiplexed: frozenset[int] = frozenset()
        self._sealed: frozenset[int] = frozenset()
        self._parties: dict[int, Party] = {}
        self._signs, self._unmeasured = TimerSigns(), 0

    def add(self, step: Step) -> None:
        served = step.served
        self._unmeasured += served.unmeasured
        self._multiplexed, self._sealed = served.multiplexed, served.sealed
        self._signs = TimerSigns(
            *map(sum, zip(*map(astuple, (self._signs, served.signs, served.background)), strict=True))
        )
        self._parties |= served.parties if len(self._parties) < MOST_PARTIES else {}
        self._evident.update(key for key, _ in runs.by_key(served.requests.listener[served.is_evident > 0]))
        for tally, measured in ((self._timed, served), (self._unread, served.unread)):
            for key, latencies in _by_listener(measured).items():
                pieces = [*tally[key], latencies]
                tally[key] = [Latencies.together(pieces)] if len(pieces) > PIECES else pieces
        self._counts["dropped"].update(served.dropped)
        self._counts["missed"].update(served.missed)
        for name in ("unanswered", "streams", "unrequested", "traffic"):
            self._counts[name].update(getattr(served, name).tolist())

    def result(self, provisional: Measured) -> Ports:
        open_now, counts = _by_listener(provisional), self._counts
        evident = self._evident | set(provisional.requests.listener[provisional.is_evident > 0].tolist())

        def listener(key: int) -> Listener:
            pieces = [*self._timed.get(key, ()), open_now.get(key, NO_LATENCIES)]
            return Listener(
                key=key,
                timed=Latencies.together(pieces) if key in evident else NO_LATENCIES,
                unread=Latencies.together(self._unread.get(key, [])),
                **{name: counts[name][key] for name in COUNTED},
                has_traffic=key in counts["traffic"],
                is_multiplexed=key in self._multiplexed,
                is_sealed=key in self._sealed,
            )

        keys = {*self._timed, *open_now, *(key for each in counts.values() for key in each)}
        # The notices of traffic do not say which tier it was for.
        keys -= {key for key in counts["traffic"] if key | INNER in keys and key not in self._timed}
        listeners = sorted(map(listener, sorted(keys)), key=lambda each: -each.timed.total)
        return Ports(listeners, self._unmeasured, dict(self._parties), self._signs)
