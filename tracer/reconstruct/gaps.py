"""The times from which records are missing. Nothing that reaches into one is reported."""

import numpy as np

from tracer.arrays import tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import union
from tracer.model.table import Column, Spans
from tracer.model.trace import Chunk


class Gaps:
    """A value: `after` gives a new one."""

    def __init__(self, spans: Spans) -> None:
        self.spans, self._intervals = spans, Intervals(spans)

    def after(self, chunk: Chunk) -> Gaps:
        if not chunk.gaps:
            return self
        reported = tables.from_rows(Spans, [(min(gap), max(gap)) for gap in chunk.gaps])
        return Gaps(union(tables.concat(Spans, [self.spans, reported])))

    def unseen(self, spans: Spans) -> Column:
        """How much of each span is missing."""
        return self._intervals.covered(spans)

    def is_whole(self, spans: Spans) -> Column:
        return np.equal(self.unseen(spans), 0)

    def only_whole[S: Spans](self, spans: S) -> S:
        return tables.take(spans, self.is_whole(spans)) if len(self.spans) else spans

    def last_end(self, chunk: Chunk) -> int | None:
        """What was last known before this time may have changed since. None if no gap bears on the chunk."""
        bears_on_it = (self.spans.start < chunk.end) & ((self.spans.end >= chunk.start) | bool(chunk.gaps))
        return int(self.spans.end[bears_on_it].max()) if bears_on_it.any() else None


NO_GAPS = Gaps(tables.empty(Spans))
