"""Fits the replay to a recording, checks it against that, and predicts other limits."""

import math

import numpy as np

from tracer.arrays.histogram import NOT_MEASURED, exact_percentiles
from tracer.errors import CgtraceError
from tracer.measure.evidence import Evidence
from tracer.model.limits import SHORTEST_PERIOD, USUAL_PERIOD
from tracer.model.summary import Percentiles
from tracer.model.table import Column
from tracer.model.whatif import Candidate, RunFigures, SelfCheck, Setting
from tracer.units import MS, US
from tracer.whatif import caveats
from tracer.whatif.demand import DemandCollector
from tracer.whatif.replay import Outcome, Replay, Scenario

PHASES = 8  # where load falls within the period moves the result, so each limit is tried at this many
UNLIMITED = 1e15  # a quota that nothing can spend
SMALLEST_QUOTA = SHORTEST_PERIOD  # that the kernel takes
TICK_OVERRUN = 2 * MS  # the kernel charges at ticks, so a pool lasts a little more or less than its quota
TOLERANCE, SMALL = 0.25, 5 * MS  # of the self-check; reruns of one load differ by about as much
NOTABLE_BACKGROUND = 0.01  # of the requests' work
PARALLELISMS = 4  # how many are tried, between one thread and all
FEWEST_CLEAR = 0.02  # of the requests: fewer that met no stall cannot speak for the rest


def _middle_and_range(values: list[int]) -> tuple[int, tuple[int, int]]:
    return int(np.median(values)), (min(values), max(values))


class Predictor:
    def __init__(self, evidence: Evidence, collector: DemandCollector) -> None:
        if (group := evidence.limited_group()) is None:
            raise CgtraceError("the target never ran in this recording; record it under load")
        self._evidence, self.group = evidence, group
        self.limits, self.demand = evidence.limits(group), collector.result(evidence, group)
        if len({(each.quota, each.period, each.burst) for each in evidence.limit_history(group) if each.quota}) > 1:
            fix = "pick a time with one limit, with --from and --to"
            raise CgtraceError(f"the limit changed during this recording; {fix}")
        self._period = self.limits.period or USUAL_PERIOD
        self.recorded = Setting(self.limits.quota // US or None, self._period // US, self.limits.burst // US)
        self._scenario = Scenario(self.limits.quota or UNLIMITED, self.limits.burst, self.demand.phase)
        self.has_background = self.demand.background.total > NOTABLE_BACKGROUND * self.demand.costs.sum()
        self.replay, self._as_recorded = self._fit()
        self.sleeps = self._find_sleeps()
        self.caveats = caveats.find(evidence, group, self.demand)

    def _fit(self) -> tuple[Replay, Outcome]:
        """Locks and a busy host keep threads from all running at once, so try how many really did."""
        most = min(self.demand.serving_threads, self.demand.cpus)
        seen = 1 if self.has_background else self._evidence.spending_of(self.group).parallelism
        least = min(max(round(seen, 1), 1), most)
        higher = (each for each in np.geomspace(1, most, PARALLELISMS).round(1).tolist() if each > least)
        replays = [Replay(self.demand, choice) for choice in sorted({least, *higher})]
        fits = [(replay, next(replay.run([self._scenario], self._period))) for replay in replays]

        def error(fit: tuple[Replay, Outcome]) -> float:
            late = self.demand.requests.end - fit[1].finishes
            # A request that just misses a refill is out by a whole stall, which says nothing of threads.
            return float(np.minimum(abs(late - np.median(late)), self._period / 10).mean()) if len(late) else 0

        return min(fits, key=error)

    def _met_no_stall(self) -> Column:
        """Marks the requests that were not throttled, in the recording or its replay, nor behind a stall's backlog."""
        requests, bursts = self.demand.requests, self._evidence.bursts
        is_clear: Column = (requests.throttled == 0) & (self._as_recorded.finishes < self.replay.unhindered + US)
        if len(bursts):
            burst_ends = np.append(-np.inf, np.sort(bursts.end) - self._evidence.start)
            last_burst_end = burst_ends[np.searchsorted(burst_ends, requests.start) - 1]
            backlog_until = np.maximum.accumulate(np.where(is_clear, -np.inf, requests.end))
            is_clear &= (requests.start > backlog_until) | (backlog_until < last_burst_end)
        return is_clear

    def _find_sleeps(self) -> Column:
        """Each request's time beyond its work. One that met a stall borrows from those that did not."""
        requests, is_clear = self.demand.requests, self._met_no_stall()
        if is_clear.sum() < max(FEWEST_CLEAR * len(requests), 1):
            return np.minimum(requests.blocked, np.median(requests.blocked) if len(requests) else 0).astype(float)
        sleeps: Column = requests.end - self._as_recorded.finishes
        sleeps[~is_clear] = np.resize(np.random.default_rng(1).permutation(sleeps[is_clear]), (~is_clear).sum())
        return sleeps

    def _figures(self, outcome: Outcome) -> RunFigures:
        requests = self.demand.requests
        latencies = np.maximum(outcome.after_sleeping(self.sleeps) - requests.start, requests.own_cpu)
        return RunFigures(outcome.stalled, exact_percentiles(latencies))

    def self_check(self) -> SelfCheck:
        """On p99 or, with no requests, on the time stalled."""
        recorded, bursts = self._scenario, self._evidence.bursts
        nearby = [
            Scenario(max(recorded.quota + change, SMALLEST_QUOTA), recorded.burst, recorded.phase)
            for change in (-TICK_OVERRUN, TICK_OVERRUN)
        ]
        replayed = [self._figures(each) for each in (self._as_recorded, *self.replay.run(nearby, self._period))]
        stalled = int(bursts.length[bursts.group == self.group].sum())
        real = RunFigures(stalled, exact_percentiles(self.demand.requests.length))
        value, *values = (each.latency_ns.p99 or each.stalled_ns for each in (real, *replayed))
        slack = max(TOLERANCE * value, SMALL)
        return SelfCheck(real, replayed[0], min(values) - slack <= value <= max(values) + slack)

    def candidates(self, limits: list[float | None], period: int | None, burst: int | None) -> list[Candidate]:
        """Limits are in CPUs, and None is no limit. The period and burst are as recorded unless they are given."""
        period, burst = period or self._period, self.limits.burst if burst is None else burst
        quotas = [None if cpus is None else max(round(cpus * period / US) * US, SMALLEST_QUOTA) for cpus in limits]
        bursts = [min(burst, quota or 0) for quota in quotas]  # the kernel allows no more
        phases = [self._scenario.phase + period * step // PHASES for step in range(PHASES)]
        settings = list(zip(quotas, bursts, strict=True))
        scenarios = [Scenario(quota or UNLIMITED, saved, phase) for quota, saved in settings for phase in phases]
        results = [self._figures(each) for each in self.replay.run(scenarios, period)]
        return [
            self._candidate(
                Setting(quota and quota // US, period // US, saved // US), results[index * PHASES :][:PHASES]
            )
            for index, (quota, saved) in enumerate(settings)
        ]

    def _candidate(self, setting: Setting, by_phase: list[RunFigures]) -> Candidate:
        # A client that waits would send less under a lower limit, so not even a lower bound holds there.
        is_lower = (setting.cpus or math.inf) < (self.limits.cpus or math.inf)
        is_unknown = is_lower and any(each.code == caveats.CLOSED_LOOP for each in self.caveats)
        latency: Percentiles[int | None] = NOT_MEASURED
        ranges: Percentiles[tuple[int, int] | None] = Percentiles(None, None, None, None)
        if len(self.demand.requests) and not is_unknown:
            by_percentile = zip(*(each.latency_ns.named().values() for each in by_phase), strict=True)
            found = [_middle_and_range(list(values)) for values in by_percentile]
            latency, ranges = Percentiles(*(each[0] for each in found)), Percentiles(*(each[1] for each in found))
        stalled, stalled_range = _middle_and_range([each.stalled_ns for each in by_phase])
        return Candidate(
            setting.quota_us,
            setting.period_us,
            setting.burst_us,
            stalled,
            stalled_range,
            latency,
            ranges,
            bool(self.caveats),
        )
