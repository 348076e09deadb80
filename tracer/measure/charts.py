"""The HTML report's data, thinned to a fixed size. Thinning always keeps the worst."""

from collections.abc import Iterable

import numpy as np

from tracer.arrays import runs, tables
from tracer.measure.evidence import Evidence
from tracer.model.charts import Charts, Lanes, PeriodUse
from tracer.model.limits import USUAL_PERIOD
from tracer.model.requests import Requests
from tracer.model.sched import NO_GROUP, Bursts
from tracer.model.table import Column, Spans
from tracer.model.timeline import StateRows, Timeline, WaitRows
from tracer.units import US

# Together these keep the page near 3 MB, which opens in a second.
POINTS, BURSTS, WAITS, PERIODS, GAPS = 48_000, 12_000, 6_000, 6_000, 100
LANES, LANE_STRETCHES = 12, 50_000
LANE_BINS, FINEST_BIN = 1 << 17, 20 * US  # before they are merged to fit LANE_STRETCHES
MOST_PERIODS = 1 << 22  # that are added up one by one
LANE_STATES = 3  # running, throttled and queued


class _Coverage:
    """Adds up, for each row and bin, the time that intervals cover.

    Each start adds a step up and each end a step down, shared between two bins by where it falls. A running sum of
    the steps then gives the bins, however many of them an interval spans.
    """

    def __init__(self, rows: int, start: int, end: int, width: int) -> None:
        self.start, self.width = start, width
        self._steps = np.zeros((rows, (end - start) // width + 2), np.int64)

    def add(self, row: Column | int, spans: Spans) -> None:
        for times, sign in ((spans.start, 1), (spans.end, -1)):
            index, into = np.divmod(times - self.start, self.width)
            index += row * self._steps.shape[1]
            np.add.at(self._steps.ravel(), index, sign * (self.width - into))
            np.add.at(self._steps.ravel(), index + 1, sign * into)

    def bins(self) -> Column:
        return np.cumsum(self._steps, axis=1, out=self._steps)[:, :-1]


def _worth_keeping(spans: Spans, is_sample: Column, most: int, evidence: Evidence) -> Column | slice:
    """A third each: the longest of all, the longest in each stretch of time, and the rows marked as a sample."""
    if len(spans) <= most:
        return slice(None)
    order = np.argsort(-spans.length, kind="stable")
    stretch = ((spans.start[order] - evidence.start) / (evidence.duration + 1) * (most // 3)).astype(int)
    longest_in_stretch = order[np.unique(stretch, return_index=True)[1]]
    return np.unique(np.concatenate((order[: most // 3], longest_in_stretch, np.flatnonzero(is_sample))))


def _thinned[S: Spans](kind: type[S], batches: Iterable[S], count: int, most: int, evidence: Evidence) -> S:
    kept, is_sample, chance = tables.empty(kind), np.zeros(0, bool), np.random.default_rng(1)
    for batch in batches:
        kept = tables.concat(kind, [kept, batch])
        is_sample = np.append(is_sample, chance.random(len(batch)) < most / 3 / max(count, 1))
        if len(kept) > 4 * most:
            rows = _worth_keeping(kept, is_sample, most, evidence)
            kept, is_sample = tables.take(kept, rows), is_sample[rows]
    return tables.take(kept, _worth_keeping(kept, is_sample, most, evidence))


def _periods(timeline: Timeline, evidence: Evidence) -> PeriodUse:
    group = evidence.limited_group() or NO_GROUP
    period = max(evidence.limits(group).period or USUAL_PERIOD, evidence.duration // MOST_PERIODS + 1)
    refill = next((each.start[each.group == group][0] for each in timeline.refills if group in each.group), 0)
    used = _Coverage(1, int(evidence.start - (evidence.start - refill) % period), evidence.end, period)
    for batch in timeline.running:
        used.add(0, tables.take(batch, evidence.cgroups.is_under(batch.group, group)))
    (each,) = used.bins()
    merged = len(each) // PERIODS + 1
    quotas = [
        (max(time, evidence.start), then.quota) for time, then in evidence.cgroups[group].limits if time < evidence.end
    ]
    return PeriodUse(used.start, merged * period, np.maximum.reduceat(each, np.arange(0, len(each), merged)), quotas)


def _lanes(timeline: Timeline, evidence: Evidence) -> Lanes:
    ran = [each for each in evidence.threads.of_target if each.thread.tid and each.times.running]
    threads = [each.thread for each in sorted(ran, key=lambda each: -each.times.running - each.times.throttled)[:LANES]]
    tids, lane_of_tid = np.unique(np.array([each.tid for each in threads], np.int64), return_index=True)
    width = max(evidence.duration // LANE_BINS + 1, FINEST_BIN)
    covered = _Coverage(LANE_STATES * len(threads), evidence.start, evidence.end, width)
    by_state: list[Iterable[StateRows | WaitRows]] = [timeline.running, timeline.stalls, timeline.waits]
    for state, batches in enumerate(by_state):
        for batch in batches:
            place = runs.places_in(tids, batch.tid)
            own = Spans(batch.start[place >= 0], batch.end[place >= 0])
            covered.add(LANE_STATES * lane_of_tid[place[place >= 0]] + state, own)
    bins = covered.bins()
    bins = bins.reshape(len(threads), LANE_STATES, bins.shape[1])
    bins[:, 2] -= bins[:, 1]  # waits include their throttled parts
    while True:
        states = np.where(bins.max(1) > 0, bins.argmax(1), -1)
        lane, edge = np.nonzero(np.diff(states, prepend=-2))
        if len(edge) <= LANE_STRETCHES:
            break
        bins, width = np.add.reduceat(bins, np.arange(0, bins.shape[2], 2), axis=2), 2 * width
    return Lanes(
        [f"{each.comm} {each.tid}" for each in threads], lane, states[lane, edge], evidence.start + edge * width
    )


def charts_of(timeline: Timeline, evidence: Evidence) -> Charts:
    bursts = _thinned(Bursts, timeline.bursts, len(evidence.bursts), BURSTS, evidence)
    queueing = (Spans(waits.end, waits.end + waits.length - waits.throttled) for waits in timeline.waits)
    return Charts(
        start=evidence.start,
        end=evidence.end,
        gaps=tables.take(timeline.gaps, slice(GAPS)),
        labels=timeline.labels,
        requests=_thinned(Requests, timeline.requests(), timeline.request_count, POINTS, evidence),
        bursts=bursts,
        names={group: evidence.name(group) for group in np.unique(bursts.group).tolist()},
        queueing=_thinned(Spans, queueing, timeline.wait_count, WAITS, evidence),
        periods=_periods(timeline, evidence),
        lanes=_lanes(timeline, evidence),
    )
