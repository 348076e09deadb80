"""The HTML report's data, thinned to a fixed size. Thinning always keeps the worst."""

from base64 import b64encode
from collections.abc import Iterable

import numpy as np

from tracer import tables
from tracer.analysis.attribution import PARTS
from tracer.analysis.intervals import lengths
from tracer.analysis.timeline import Timeline
from tracer.tables import Array, Json, Table
from tracer.units import MS, SECOND, US

POINTS, BURSTS, WAITS, PERIODS = 48_000, 12_000, 6_000, 6_000
LANES, LANE_BINS, LANE_STRETCHES, FINEST_BIN = 12, 1 << 17, 50_000, 20 * US


def _packed(column: Array, kind: str, unit: int = 1) -> Json:
    return {"kind": kind, "data": b64encode((column / unit).astype(f"<{kind}").tobytes()).decode()}


class _Coverage:
    """Adds up, for each row and bin, the time that intervals cover."""

    def __init__(self, rows: int, start: int, end: int, width: int) -> None:
        self.start, self.width = start, width
        self._steps = np.zeros((rows, (end - start) // width + 2), np.int64)

    def add(self, row: Array | int, intervals: Table) -> None:
        for edge, sign in (("start", 1), ("end", -1)):
            index, into = np.divmod(intervals[edge] - self.start, self.width)
            index += row * self._steps.shape[1]
            np.add.at(self._steps.ravel(), index, sign * (self.width - into))
            np.add.at(self._steps.ravel(), index + 1, sign * into)

    def bins(self) -> Array:
        return np.cumsum(self._steps, axis=1, out=self._steps)[:, :-1]


class Charts:
    def __init__(self, timeline: Timeline, summary: Json, group: int) -> None:
        self._timeline, self._evidence, self._group = timeline, timeline.evidence, group
        self._start, self._end = self._evidence.pipeline.start, self._evidence.pipeline.end
        busiest = sorted(summary["threads"], key=lambda each: -each["running_ns"] - each["throttled_ns"])
        self._threads = [each for each in busiest if each["tid"] and each["running_ns"]][:LANES]

    def _worst(self, table: Table, most: int) -> Table:
        """The largest of all, the largest in each stretch of time, and the rows marked as a sample."""
        if tables.size(table) <= most:
            return table
        order = np.argsort(-table["size"], kind="stable")
        stretch = ((table["start"][order] - self._start) / (self._end - self._start + 1) * (most // 3)).astype(int)
        kept = (order[: most // 3], order[np.unique(stretch, return_index=True)[1]], np.flatnonzero(table["is_sample"]))
        return tables.take(table, np.unique(np.concatenate(kept)))

    def _thinned(self, batches: Iterable[Table], count: int, most: int, *columns: str) -> Table:
        kept, chance = tables.empty("start", "size", "is_sample", *columns), np.random.default_rng(1)
        for batch in batches:
            kept = tables.concat(
                [kept, batch | {"is_sample": chance.random(tables.size(batch)) < most / 3 / max(count, 1)}]
            )
            kept = self._worst(kept, most) if tables.size(kept) > 4 * most else kept
        return self._worst(kept, most)

    def _requests(self) -> Json:
        batches = (batch | {"size": lengths(batch)} for batch in self._timeline.requests())
        kept = self._thinned(batches, len(self._timeline.request_rows), POINTS, "label", *PARTS)
        packed = {part: _packed(kept[part], "f4", MS) for part in PARTS}
        return packed | {"start": _packed(kept["start"], "f8", SECOND), "label": _packed(kept["label"], "i2")}

    def _bursts(self) -> Json:
        bursts = self._evidence.bursts()
        kept = self._thinned([bursts | {"size": lengths(bursts)}], tables.size(bursts), BURSTS, "group", "delayed")
        groups, index = np.unique(kept["group"], return_inverse=True)
        packed = {"start": _packed(kept["start"], "f8", SECOND), "length": _packed(kept["size"], "f4", MS)}
        return packed | {
            "delayed": _packed(kept["delayed"], "f4"),
            "group": _packed(index, "i2"),
            "names": list(map(self._evidence.name, groups.tolist())),
        }

    def _waits(self) -> Json:
        batches = (
            batch | {"size": lengths(batch) - batch["throttled"], "start": batch["end"]}
            for batch in self._timeline.waits
        )
        kept = self._thinned(batches, len(self._timeline.waits), WAITS)
        return {"end": _packed(kept["start"], "f8", SECOND), "length": _packed(kept["size"], "f4", MS)}

    def _periods(self) -> Json:
        limits, group = self._evidence.limits(self._group), self._group
        period = max(limits.period or 100 * MS, (self._end - self._start) // (1 << 22) + 1)
        refill = next(
            (each["start"][each["group"] == group][0] for each in self._timeline.refills if group in each["group"]), 0
        )
        used = _Coverage(1, int(self._start - (self._start - refill) % period), self._end, period)
        for batch in self._timeline.running:
            used.add(0, tables.take(batch, self._evidence.catalog.is_under(batch["group"], group)))
        each = used.bins()[0]
        merged = len(each) // PERIODS + 1
        quotas = [
            [max(time, self._start) / SECOND, then.quota / MS or None]
            for time, then in self._evidence.catalog.group(group).limits
            if time < self._end
        ]
        most = np.maximum.reduceat(each, np.arange(0, len(each), merged))
        return {
            "start": used.start / SECOND,
            "step": merged * period / SECOND,
            "used": _packed(most, "f4", MS),
            "quotas": quotas,
        }

    def _lanes(self) -> Json:
        """Each thread's main state in each bin: running, throttled or queued."""
        timeline, lane_of = self._timeline, {thread["tid"]: lane for lane, thread in enumerate(self._threads)}
        covered = _Coverage(
            3 * len(self._threads), self._start, self._end, max((self._end - self._start) // LANE_BINS + 1, FINEST_BIN)
        )
        for state, spool in enumerate((timeline.running, timeline.stalls, timeline.waits)):
            for batch in spool:
                batch = tables.take(batch, np.isin(batch["tid"], list(lane_of)))
                tids, index = np.unique(batch["tid"], return_inverse=True)
                covered.add(np.array([3 * lane_of[tid] + state for tid in tids.tolist()], int)[index], batch)
        bins, width = covered.bins(), covered.width
        bins = bins.reshape(len(self._threads), 3, bins.shape[1])
        bins[:, 2] -= bins[:, 1]
        while True:
            states = np.where(bins.max(1) > 0, bins.argmax(1), -1)
            lane, edge = np.nonzero(np.diff(states, prepend=-2))
            if len(edge) <= LANE_STRETCHES:
                break
            bins, width = np.add.reduceat(bins, np.arange(0, bins.shape[2], 2), axis=2), 2 * width
        return {
            "names": [f"{thread['comm']} {thread['tid']}" for thread in self._threads],
            "lane": _packed(lane, "i2"),
            "state": _packed(states[lane, edge], "i2"),
            "start": _packed(self._start + edge * width, "f8", SECOND),
        }

    def data(self) -> Json:
        gaps = tables.rows(self._evidence.pipeline.gaps_in_span(), "start", "end")
        return {
            "span": [self._start / SECOND, self._end / SECOND],
            "gaps": [[start / SECOND, end / SECOND] for start, end in gaps][:100],
            "labels": [label[:60] for label in self._timeline.labels],
            "requests": self._requests(),
            "bursts": self._bursts(),
            "waits": self._waits(),
            "periods": self._periods(),
            "lanes": self._lanes(),
        }
