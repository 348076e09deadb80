"""How fast the kernel's counters grew, from the readings that come with chunks."""

from collections.abc import Callable

from tracer.model.trace import Chunk
from tracer.reconstruct.reconstruction import Step


class Growth[Key]:
    def __init__(self, counters_of: Callable[[Chunk], dict[Key, int]]) -> None:
        self._counters_of = counters_of
        self._readings: list[tuple[int, dict[Key, int]]] = []  # the first and the latest

    def add(self, step: Step) -> None:
        if (counters := self._counters_of(step.chunk)) and step.start <= step.chunk.end <= step.end:
            self._readings[1:] = [(step.chunk.clock[0], counters)]

    def rates(self) -> dict[Key, float]:
        """For each nanosecond."""
        if len(self._readings) < 2:
            return {}
        (start, before), (end, after) = self._readings
        return {key: (after[key] - before[key]) / max(end - start, 1) for key in after if key in before}
