"""What the target's threads did together, in half-millisecond bins."""

import numpy as np

from tracer import tables
from tracer.analysis.intervals import Intervals, union
from tracer.analysis.pipeline import Pipeline, Step
from tracer.errors import CgtraceError
from tracer.records import C
from tracer.tables import Array, Table
from tracer.units import SECOND, US

BIN, FULL = 500 * US, 250
LAG = 2 * SECOND  # a wait is known only when it ends
LONGEST = 7200 * SECOND
# Each layer is the time in which any thread was in its state or an earlier one.
LAYERS = ("running", "throttled", "runqueue")


class Activity:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.origin = pipeline, pipeline.start
        self._settled = self.origin
        self._pending = {layer: tables.empty("start", "end") for layer in LAYERS}
        self._events = {name: np.zeros(0, np.int64) for name in ("arrivals", "sends")}
        self._bins: dict[str, list[Array]] = {name: [np.zeros(0, np.uint8)] for name in (*LAYERS, *self._events)}

    def add(self, step: Step) -> None:
        is_target, reads = step.spells["role"] == C.ROLE_TARGET, step.chunk.tables["read"]
        for layer, table in zip(LAYERS, (step.running, step.stalls, step.waits), strict=True):
            own = tables.take(tables.pick(table, "start", "end"), is_target[table["spell"]])
            self._pending[layer] = tables.concat([self._pending[layer], union(own["start"], own["end"])])
        for name, times in (("arrivals", reads["ts"] - reads["unread"]), ("sends", step.chunk.tables["send"]["ts"])):
            self._events[name] = np.append(
                self._events[name], times[(times >= self.origin) & (times < self._pipeline.end)]
            )
        if self._pipeline.end - self._settled > 2 * LAG:
            self._settle(self._pipeline.end - LAG)

    def _settle(self, until: int) -> None:
        if until - self.origin > LONGEST:
            raise CgtraceError("--requests covers at most 2 hours of a recording; narrow it with --from and --to")
        edges = np.arange(self._settled, until + 1, BIN)
        busy = tables.empty("start", "end")
        for layer, pending in self._pending.items():
            busy = union(*(np.append(busy[edge], pending[edge]) for edge in ("start", "end")))
            covered = Intervals.of(busy).covered(0, edges[:-1], edges[1:])
            self._bins[layer].append(np.round(covered * FULL / BIN).astype(np.uint8))
            self._pending[layer] = tables.take(pending, pending["end"] > edges[-1])
        for name, times in self._events.items():
            inside = times[(times >= edges[0]) & (times < edges[-1])]
            self._bins[name].append(
                np.bincount((inside - edges[0]) // BIN, minlength=len(edges) - 1).clip(0, 255).astype(np.uint8)
            )
            self._events[name] = times[times >= edges[-1]]
        self._settled = int(edges[-1])

    def bins(self, name: str) -> Array:
        if self._settled <= self._pipeline.end:
            self._settle(self._pipeline.end + BIN)
        return np.concatenate(self._bins[name])

    def split(self, starts: Array, ends: Array) -> Table:
        """The four parts of each span."""

        def before(bins: Array, through: Array, times: Array) -> Array:
            index, into = np.divmod(times - self.origin, BIN)
            amount: Array = (through[index] * BIN - bins[index] * (BIN - into)) // FULL
            return amount

        parts, counted = {}, np.zeros_like(starts)
        for layer in LAYERS:
            bins = self.bins(layer)
            through = np.cumsum(bins, dtype=np.int64)
            covered = (before(bins, through, ends) - before(bins, through, starts)).clip(counted, ends - starts)
            parts[layer], counted = covered - counted, covered
        return parts | {"blocked": ends - starts - counted}
