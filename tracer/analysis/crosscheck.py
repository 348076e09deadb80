"""Checks the traced throttles against cpu.stat."""

from collections import Counter
from dataclasses import dataclass

from tracer import tables
from tracer.analysis.intervals import lengths
from tracer.analysis.pipeline import Step
from tracer.tables import Table
from tracer.units import MS, SECOND

READING_TAKES = 10 * MS  # a throttle that ends this close to a reading may fall on either side
SETTLED = 5 * SECOND
TOLERANCE = 0.01


@dataclass(frozen=True)
class Comparison:
    kernel: int
    traced: int
    doubt: int

    @property
    def agrees(self) -> bool:
        return abs(self.kernel - self.traced) <= TOLERANCE * self.kernel + self.doubt + MS


class CrossCheck:
    def __init__(self) -> None:
        self._first: dict[int, tuple[int, int]] = {}  # a time, and the counter then
        self._last: dict[int, tuple[int, int]] = {}
        self._readings: list[tuple[int, dict[str, int]]] = []  # taken after the records read so far
        self._older: Counter[int] = Counter()
        self._doubt: Counter[int] = Counter()
        self._recent = tables.empty("group", "start", "end")

    def add(self, step: Step) -> None:
        self._readings.append((step.chunk.clock[0], step.chunk.throttled_times))
        while self._readings and self._readings[0][0] + READING_TAKES < step.chunk.end:
            time, counters = self._readings.pop(0)
            for group, counter in counters.items():
                self._last[int(group)] = time, counter
                self._first.setdefault(int(group), (time, counter))
        self._recent = tables.concat([self._recent, step.whole_throttles])
        is_old = self._recent["end"] < step.chunk.end - SETTLED
        for group in set(self._recent["group"][is_old].tolist()) & self._first.keys():
            traced, doubt = self._between(tables.take(self._recent, is_old), group)
            self._older[group] += traced
            self._doubt[group] += doubt
        self._recent = tables.take(self._recent, ~is_old)

    def _between(self, throttles: Table, group: int) -> tuple[int, int]:
        """The kernel adds each throttle, whole, when it ends."""
        first, last, ends = self._first[group][0], self._last[group][0], throttles["end"]
        own = lengths(throttles) * (throttles["group"] == group)
        is_close = (abs(ends - first) < READING_TAKES) | (abs(ends - last) < READING_TAKES)
        return int(own[(ends > first) & (ends <= last)].sum()), int(own[is_close].sum())

    def compare(self, group: int) -> Comparison | None:
        if self._first.get(group) == self._last.get(group):
            return None
        traced, doubt = self._between(self._recent, group)
        kernel = self._last[group][1] - self._first[group][1]
        return Comparison(kernel, self._older[group] + traced, self._doubt[group] + doubt)
