"""Finds how far a log lies from the trace's clock, and which traced request each logged one is.

The search is coarse and then fine. Correlating the log's starts and ends with the trace's arrivals and sends gives a
few likely shifts. Each is then centred on the traced requests that it brings closest, and scored by how close they are.
"""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import tables
from tracer.logs.activity import ARRIVALS, BIN, RUNNING, SENDS, Activity
from tracer.model.limits import USUAL_PERIOD
from tracer.model.table import Column, Spans
from tracer.units import LONGEST_TIME, MS, US

MOST_BINS = 1 << 19  # past this they are merged, which keeps a transform under a tenth of a second
PEAKS, PEAK_WIDTH = 6, 4  # periodic load has several that are nearly as good
SAMPLE = 1000  # requests that a shift is tried on, besides as many of the slowest
NEIGHBOURS = 4  # on either side in time, among which a request's match is sought
PRECISION = 300 * US  # a client on the same host agrees with the sockets to about this
MARGIN = 50 * MS  # logged requests this far outside the traced ones may still be among them
CONVINCING = 0.25  # unrelated requests fit less well than this
CLEARLY_BETTER = 1.03  # than the shift that the clocks give
CLOCKS_AGREE = 2 * MS
CLEAR_FIT = 0.5
# Any two runs under a limit agree somewhat, and much the same at every period. The true shift stands out among those.
STANDS_OUT = 1.5


class Matcher:
    def __init__(self, traced: Spans) -> None:
        self.traced = traced = Spans(traced.start, traced.end)
        orders = [np.argsort(times, kind="stable") for times in (traced.start, traced.end)]
        self._sorted = [(order, tables.take(traced, order)) for order in orders]

    def _nearest(self, logged: Spans, by_end: bool, reach: int) -> tuple[Column, Column]:
        """Among the traced requests with a nearby start or end: the closest, and its distance."""
        order, traced = self._sorted[by_end]
        around = np.searchsorted(traced.end, logged.end) if by_end else np.searchsorted(traced.start, logged.start)
        best, least = around, np.full(len(logged), LONGEST_TIME)
        for step in range(-reach, reach):
            row = (around + step).clip(0, len(traced) - 1)
            distance = abs(traced.start[row] - logged.start) + abs(traced.end[row] - logged.end)
            best, least = np.where(distance < least, row, best), np.minimum(distance, least)
        return order[best], least

    def match(self, logged: Spans, good_enough: int = 0) -> tuple[Column, Column]:
        """Each logged request's row among the traced, and its distance."""
        best, least = self._nearest(logged, by_end=False, reach=1)
        for by_end in (True, False):
            rest = np.flatnonzero(least > good_enough)
            row, distance = self._nearest(Spans(logged.start[rest], logged.end[rest]), by_end, NEIGHBOURS)
            is_better = distance < least[rest]
            best[rest[is_better]], least[rest[is_better]] = row[is_better], distance[is_better]
        return best, least


@dataclass(frozen=True)
class Alignment:
    shift: int
    score: float  # from 0 to 1, over the whole log
    fit: float  # the same, where the log and the trace overlap
    is_clear: bool


def _centred(counts: Column) -> Column:
    """Of mean 0 and length 1. The root keeps one large clump from deciding alone."""
    flattened = np.sqrt(counts, dtype=np.float32)
    flattened -= flattened.mean()
    scaled: Column = flattened / max(float(np.linalg.norm(flattened)), 1e-9)
    return scaled


def _correlate(logged: Spans, activity: Activity) -> tuple[Column, Column]:
    """Shifts, and how well starts then line up with arrivals, and ends with sends or, failing those, with running."""
    first, bins = logged.start.min(), activity.bins
    pairs = (
        [(logged.start, bins[ARRIVALS]), (logged.end, bins[SENDS])]
        if bins[SENDS].any()
        else [(logged.end, bins[RUNNING])]
    )
    merge = int((bins.shape[1] + (logged.end.max() - first) // BIN) // MOST_BINS + 1)
    logged_bins, traced_bins = int((logged.end.max() - first) // (BIN * merge) + 1), -(-bins.shape[1] // merge)
    size = 1 << (logged_bins + traced_bins).bit_length()
    spectrum: Column = np.zeros(1, np.complex64)
    for times, traced in pairs:
        ours = _centred(np.add.reduceat(traced, np.arange(0, len(traced), merge), dtype=np.int64))
        theirs = _centred(np.bincount((times - first) // (BIN * merge), minlength=logged_bins))
        spectrum = spectrum + np.fft.rfft(ours, size) * np.fft.rfft(theirs, size).conj()
    lags = np.arange(1 - logged_bins, traced_bins)
    # A client's stamps straddle the server's, so neighbouring bins count too.
    agreement = np.convolve(np.fft.irfft(spectrum, size)[lags], [0.5, 1, 0.5])[1:-1] / len(pairs)
    return lags * BIN * merge + activity.origin - first, agreement


def _peaks(shifts: Column, agreement: Column, is_allowed: Column, count: int = PEAKS) -> list[Alignment]:
    found, left = [], np.where(is_allowed, agreement, -1)
    for _ in range(count if is_allowed.any() else 0):
        best = int(left.argmax())
        height, rival = float(left[best]), agreement[abs(shifts - shifts[best]) > USUAL_PERIOD // 2].max(initial=0)
        if height > -1:
            found.append(Alignment(int(shifts[best]), height, height, bool(height >= STANDS_OUT * rival)))
        left[max(best - PEAK_WIDTH, 0) : best + PEAK_WIDTH + 1] = -1
    return found


def refine(logged: Spans, matcher: Matcher, shift: int, resolution: int, rounds: int = 3) -> Alignment:
    """Centres logged requests on their matches. `resolution` is that of the log's times."""
    traced = matcher.traced
    first, last = traced.start.min() - MS - MARGIN, traced.end.max() + MS + MARGIN
    for done in range(rounds + 1):
        shifted = Spans(logged.start + shift, logged.end + shift)
        if not len(inside := tables.take(shifted, (shifted.start >= first) & (shifted.end <= last))):
            return Alignment(shift, 0, 0, is_clear=False)
        match = tables.take(traced, matcher.match(inside)[0])
        off_centre = (match.start - inside.start + match.end - inside.end) // 2
        if done < rounds:
            shift += int(np.median(off_centre))
    excess = inside.length - match.length  # the network's share, which is much the same for all
    error = (abs(off_centre) + abs(excess - np.median(excess))) / max(PRECISION, 2 * resolution)
    closeness = 1 / (1 + error**2)
    fit = float(closeness.mean())
    return Alignment(shift, float(closeness.sum() / len(logged)), fit, fit >= CLEAR_FIT)


def sample(logged: Spans) -> Spans:
    """Slow requests are the easiest to tell apart."""
    slowest = np.argpartition(-logged.length, min(SAMPLE, len(logged) - 1))[:SAMPLE]
    return tables.take(logged, np.union1d(slowest, np.arange(0, len(logged), len(logged) // SAMPLE + 1)))


def estimate(
    logged: Spans, activity: Activity, matcher: Matcher | None, farthest: int, resolution: int, trusted: int
) -> Alignment | None:
    """The best shift, either way. `trusted` is the one that the clocks give, and wins a close call."""
    shifts, agreement = _correlate(logged, activity)
    found, by_clocks = _peaks(shifts, agreement, abs(shifts) <= farthest), None
    if matcher:
        traced, some = matcher.traced, sample(logged)
        ends_meet = [int(traced.start.min() - logged.start.min()), int(traced.end.max() - logged.end.max())]
        guesses = [each.shift for each in found] + [each for each in ends_meet if abs(each) <= farthest]
        if refined := [
            each for guess in guesses if (each := refine(some, matcher, guess, resolution)).fit >= CONVINCING
        ]:
            found, by_clocks = refined, refine(some, matcher, trusted, resolution)
    if not by_clocks and (is_near := abs(shifts - trusted) <= CLOCKS_AGREE).any():
        by_clocks = _peaks(shifts, agreement, is_near, count=1)[0]
    best = max(found, key=lambda each: each.score, default=None)
    if best and by_clocks and best.score < CLEARLY_BETTER * by_clocks.score:
        best = by_clocks
    return best if best and best.fit >= CONVINCING else None
