"""Request statistics for each listening port."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from tracer import tables
from tracer.analysis import attribution
from tracer.analysis.attribution import PARTS
from tracer.analysis.histogram import Histogram
from tracer.analysis.intervals import lengths
from tracer.analysis.pipeline import Pipeline, Step
from tracer.analysis.sockets import listener_of
from tracer.analysis.streams import EARLY, HANDSHAKE, PILED_UP, PORT_BITS
from tracer.records import TRANSPORTS
from tracer.tables import Json, Table

TAIL_SHARE, SMALLEST_TAIL = 0.01, 10
MULTIPLEXED_SHARE, MULTIPLEXED_COUNT = 0.02, 3
MOST_LISTENERS = 200
OTHER_LISTENERS = 0


@dataclass
class Latencies:
    """Requests by latency. The histogram's extras are the four parts, and throttled time by group."""

    histogram: Histogram = field(default_factory=Histogram)
    own_cpu: Histogram = field(default_factory=Histogram)
    delayed: int = 0

    def add(self, requests: Table) -> None:
        extras: dict[str | int, tables.Array] = {part: requests[part] for part in PARTS}
        for group in np.unique(requests["culprit"][requests["culprit"] > 0]).tolist():
            extras[group] = requests["throttled"] * (requests["culprit"] == group)
        self.histogram.add(lengths(requests), extras)
        self.own_cpu.add(requests["own_cpu"][requests["own_cpu"] >= 0])
        self.delayed += int(np.count_nonzero(requests["throttled"]))

    def __add__(self, other: "Latencies") -> "Latencies":
        return Latencies(self.histogram + other.histogram, self.own_cpu + other.own_cpu, self.delayed + other.delayed)

    @property
    def count(self) -> int:
        return self.histogram.count

    @property
    def tail_size(self) -> float:
        return min(max(TAIL_SHARE * self.count, SMALLEST_TAIL), self.count)

    def tail(self) -> dict[str | int, float]:
        return self.histogram.means(self.count - self.tail_size, self.count)

    def describe(self) -> Json:
        def split(low: float, high: float) -> Json:
            return shares(self.histogram.means(low * self.count, high * self.count))

        return {
            "count": self.count,
            "delayed_by_throttle": self.delayed,
            "latency_ns": self.histogram.percentiles(50, 90, 99),
            "tail": shares(self.tail()),
            "overall": split(0, 1),
            "mean_ns": {part: round(self.histogram.means(0, self.count)[part]) for part in PARTS},
            "tail_mean_ns": {part: round(self.tail()[part]) for part in PARTS},
            "around": {"p50": split(0.45, 0.55), "p90": split(0.88, 0.92), "p99": split(0.985, 0.995)},
        }


def shares(means: dict[str | int, float]) -> Json:
    whole = sum(means[part] for part in PARTS)
    return {part: means[part] / whole if whole else float(part == "running") for part in PARTS}


@dataclass
class Listener:
    answered: Latencies = field(default_factory=Latencies)
    unread: Latencies = field(default_factory=Latencies)  # from arrival to read; kept once overlaps show
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def is_multiplexed(self) -> bool:
        signs = (self.counts["early"], self.counts["established"]), (self.counts["piled up"], self.answered.count)
        return any(seen >= max(MULTIPLEXED_SHARE * chances, MULTIPLEXED_COUNT) for seen, chances in signs)

    @property
    def is_untimed(self) -> bool:
        """The target took data from it, on a kernel that may hide the answers, and none was seen."""
        return bool(self.counts["traffic"]) and not self.answered.count and not self.counts["streams"]


def name_of(listener: int) -> Json:
    return {"transport": TRANSPORTS.get(listener >> PORT_BITS, "other"), "port": listener & 0xFFFF or None}


def show_listener(transport: str, port: int | None) -> str:
    return f"{transport} port {port}" if port else f"{transport} sockets"


def show_listeners(listeners: list[int]) -> str:
    return ", ".join(show_listener(**name_of(key)) for key in listeners)


class RequestStats:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.listeners: dict[int, Listener] = defaultdict(Listener)
        self.unmeasured = 0

    def _listener(self, key: int) -> Listener:
        return self.listeners[key if key in self.listeners or len(self.listeners) < MOST_LISTENERS else OTHER_LISTENERS]

    def add(self, step: Step) -> None:
        self.unmeasured += step.unmeasured
        for key in np.unique(step.requests["listener"]).tolist():
            requests, listener = tables.take(step.requests, step.requests["listener"] == key), self._listener(key)
            listener.answered.add(requests)
            listener.counts["early"] += int(np.count_nonzero(requests["overlapped"] & EARLY))
            listener.counts["piled up"] += int(np.count_nonzero(requests["overlapped"] & PILED_UP))
            listener.counts["established"] += int((requests["ordinal"] >= HANDSHAKE).sum())
            if listener.is_multiplexed:
                requests = tables.take(requests, requests["unread"] >= 0)
                unread = requests | {
                    "end": requests["read"],
                    "sender": requests["reader"],
                    "own_cpu": 0 * requests["end"] - 1,
                }
                listener.unread.add(attribution.measure(unread, self._pipeline.history)[0])
        for name, exchanges in (("unanswered", step.unanswered), ("streams", step.streams)):
            for key, count in Counter(exchanges["listener"].tolist()).items():
                self._listener(key).counts[name] += count
        drops, traffic = (
            self._pipeline.wanted(table | {"start": table["ts"], "listener": listener_of(table)})
            for table in (step.chunk.tables["drops"], step.chunk.tables["traffic"])
        )
        for key in traffic["listener"].tolist():
            self._listener(key).counts["traffic"] += 1
        for key, count in tables.totals(drops["listener"], drops["count"]).items():
            self._listener(key).counts["dropped"] += count

    def multiplexed(self) -> list[int]:
        return [key for key, each in self.listeners.items() if each.is_multiplexed]

    def untimed(self) -> list[int]:
        return [key for key, each in self.listeners.items() if each.is_untimed]

    def without_multiplexed(self, requests: Table) -> Table:
        return tables.take(requests, ~np.isin(requests["listener"], self.multiplexed()))

    def paired(self) -> Latencies:
        return sum((each.answered for each in self.listeners.values() if not each.is_multiplexed), Latencies())

    def unread(self) -> Latencies:
        return sum((self.listeners[key].unread for key in self.multiplexed()), Latencies())

    def describe(self) -> list[Json]:
        def one(key: int, listener: Listener) -> Json:
            is_paired = not listener.is_multiplexed
            return name_of(key) | {
                "multiplexed": listener.is_multiplexed,
                "untimed": listener.is_untimed,
                "requests": listener.answered.describe() if is_paired and listener.answered.count else None,
                "unread": listener.unread.describe() if not is_paired and listener.unread.count else None,
                "unanswered": listener.counts["unanswered"] if is_paired and not listener.is_untimed else None,
                "streams": listener.counts["streams"],
                "dropped": listener.counts["dropped"],
            }

        return [one(*item) for item in sorted(self.listeners.items(), key=lambda item: -item[1].answered.count)]
