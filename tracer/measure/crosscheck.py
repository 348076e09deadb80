"""Checks the traced throttles against cpu.stat, which adds each throttle, whole, when it ends."""

from collections import Counter, deque
from typing import NamedTuple

from tracer.arrays import runs, tables
from tracer.model.sched import Throttles
from tracer.model.summary import CpuStatCheck
from tracer.reconstruct.reconstruction import Step
from tracer.units import MS

READING_TAKES = 10 * MS  # a throttle that ends this close to a reading may fall on either side of it
TOLERANCE, SLACK = 0.01, MS  # the accuracy that is promised before Linux 6.6, and a floor for small totals


class _Reading(NamedTuple):
    time: int
    kernel: int
    traced: int  # in throttles that had ended by then
    doubt: int  # in those that ended close to it


class CrossCheck:
    def __init__(self) -> None:
        self._first: dict[int, _Reading] = {}
        self._last: dict[int, _Reading] = {}
        self._waiting: deque[tuple[int, dict[int, int]]] = deque()  # readings that the steps have not reached
        self._recent = tables.empty(Throttles)
        self._earlier: Counter[int] = Counter()  # the total of those that no reading to come is close to

    def add(self, step: Step) -> None:
        if step.chunk.throttled_times:
            self._waiting.append((step.chunk.clock[0], step.chunk.throttled_times))
        self._recent = tables.concat(Throttles, [self._recent, step.whole_throttles])
        while self._waiting and self._waiting[0][0] + READING_TAKES < step.chunk.end:
            time, counters = self._waiting.popleft()
            if step.start <= time <= step.end:
                self._note(time, counters)
        horizon = min(self._waiting[0][0], step.chunk.end) if self._waiting else step.chunk.end
        if (is_old := self._recent.end < horizon - READING_TAKES).any():
            self._earlier.update(runs.totals(self._recent.group[is_old], self._recent.length[is_old]))
            self._recent = tables.take(self._recent, ~is_old)

    def _note(self, time: int, counters: dict[int, int]) -> None:
        recent = self._recent
        ended = runs.totals(recent.group, recent.length * (recent.end <= time))
        close = runs.totals(recent.group, recent.length * (abs(recent.end - time) < READING_TAKES))
        for group, counter in counters.items():
            self._last[group] = _Reading(time, counter, self._earlier[group] + ended.get(group, 0), close.get(group, 0))
            self._first.setdefault(group, self._last[group])

    def result(self) -> dict[int, CpuStatCheck]:
        checks = {}
        for group, first in self._first.items():
            if (last := self._last[group]) != first:
                kernel, traced = last.kernel - first.kernel, last.traced - first.traced
                allowed = TOLERANCE * kernel + first.doubt + last.doubt + SLACK
                checks[group] = CpuStatCheck(kernel, traced, abs(kernel - traced) <= allowed)
        return checks
