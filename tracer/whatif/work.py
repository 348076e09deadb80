"""How much CPU time has been used by any moment."""

from dataclasses import dataclass

import numpy as np

from tracer.model.table import Column, Spans


@dataclass(frozen=True)
class Work:
    """Cumulative CPU time, as a line through these points."""

    times: Column
    levels: Column

    @classmethod
    def of(cls, spans: Spans, costs: Column) -> Work:
        """Each cost is spread evenly over its span."""
        edges, rates = np.concatenate(([0], spans.start, spans.end)).astype(float), costs / np.maximum(spans.length, 1)
        order = np.argsort(edges, kind="stable")
        running = np.cumsum(np.concatenate(([0], rates, -rates))[order]).round(6).clip(0)
        return cls(edges[order], np.append(0, np.cumsum(running[:-1] * np.diff(edges[order]))))

    def at(self, times: Column) -> Column:
        levels: Column = np.interp(times, self.times, self.levels)
        return levels

    @property
    def total(self) -> float:
        return float(self.levels[-1])
