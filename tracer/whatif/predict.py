"""Checks the replay against its recording, and predicts other limits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tracer.arrays import tables
from tracer.arrays.histogram import NOT_MEASURED, Histogram, bucket_of, exact_percentiles
from tracer.arrays.spans import union
from tracer.errors import CgtraceError
from tracer.measure.evidence import Evidence
from tracer.measure.knobs import Knob, knob_of
from tracer.model.limits import SHORTEST_PERIOD, USUAL_PERIOD
from tracer.model.requests import Requests
from tracer.model.summary import Percentiles
from tracer.model.table import Column
from tracer.model.whatif import TOLERANCE, TOLERATED, Candidate, Caveat, CheckedFigures, RunFigures, SelfCheck, Setting
from tracer.units import US
from tracer.whatif import caveats
from tracer.whatif.crowding import uncrowded
from tracer.whatif.demand import demand_of
from tracer.whatif.fit import Fit
from tracer.whatif.replay import UNLIMITED
from tracer.whatif.sample import Sample, Sampler

PHASES = 8  # where load falls within the period moves the result, so each limit is tried at this many
SMALLEST_QUOTA = SHORTEST_PERIOD  # that the kernel takes
MOST_PROBES = 4000  # requests whose latency is worked out in each scenario
NO_RANGES: Percentiles[tuple[int, int] | None] = Percentiles(None, None, None, None)


def _middle_and_range(values: list[int]) -> tuple[int, tuple[int, int]]:
    return int(np.median(values)), (min(values), max(values))


def _slowest_tenth(latencies: Histogram) -> int:
    return round(float(latencies.sums @ latencies.weights(0.9 * latencies.count, latencies.count)))


def _probes(weights: Column) -> Column:
    """Rows at even steps of weight, so that plain percentiles of them are those of the whole trace."""
    count = min(round(weights.sum()), MOST_PROBES)
    rows: Column = np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) * weights.sum() / max(count, 1))
    return rows


class Predictor:
    def __init__(self, evidence: Evidence, sample: Sample, logged: Requests | None, knob: Knob) -> None:
        self._evidence, self.knob, self.limits = evidence, knob, evidence.limits(knob.group)
        history = evidence.limit_history(knob.group)
        if len({(each.quota, each.period, each.burst) for each in history if each.quota}) > 1:
            fix = "pick a time with one limit, with --from and --to"
            raise CgtraceError(f"the limit changed during this recording; {fix}")
        self.period = self.limits.period or USUAL_PERIOD
        self.recorded = Setting(self.limits.quota // US or None, self.period // US, self.limits.burst // US)
        self.demand = demand_of(sample, evidence, logged, knob.group, self.period)
        self._fit = Fit(evidence, self.demand, knob)
        self.load, self._probes = self._fit.replay.load, _probes(self.demand.requests.weight)
        self._residues = self._fit.residues(self._probes, PHASES)

    @cached_property
    def _fit_for_more(self) -> Fit:
        """For limits above the recorded one."""
        calm = uncrowded(self.demand)
        return self._fit if calm is self.demand else Fit(self._evidence, calm, self.knob)

    def _latencies(self, probed_ends: Column, draw: int = 0) -> Column:
        latencies: Column = (probed_ends + self._residues[draw] - self.demand.requests.start[self._probes]).clip(0)
        return latencies

    def without_work(self) -> Column:
        """The latencies that would be left if work took no time."""
        latencies: Column = self.demand.requests.sleep[self._probes] + self._residues[0]
        return latencies

    @cached_property
    def self_check(self) -> SelfCheck:
        bursts, requests = self._evidence.bursts, self._evidence.requests
        stalled = int(union(tables.take(bursts, np.isin(bursts.group, self.knob.groups))).length.sum())
        real, replayed = (CheckedFigures(each, NOT_MEASURED, None) for each in (stalled, self._fit.outcome.stalled))
        if len(latencies := self._latencies(self._fit.ends[self._probes])):
            ours = Histogram.of(latencies.astype(np.int64), bucket_of(latencies.astype(np.int64)))
            real = CheckedFigures(stalled, requests.bounds.lower, _slowest_tenth(requests.every))
            replayed = CheckedFigures(replayed.stalled_ns, exact_percentiles(latencies), _slowest_tenth(ours))
        return SelfCheck(
            real, replayed, abs(replayed.checked - real.checked) <= max(TOLERANCE * real.checked, TOLERATED)
        )

    @cached_property
    def caveats(self) -> list[Caveat]:
        return caveats.find(self._evidence, self.knob, self.demand, self.load)

    @property
    def can_promise(self) -> bool:
        return not self.caveats and self.self_check.passed

    def settings(self, limits: Sequence[float | None], period: int | None, burst: int | None) -> list[Setting]:
        """Limits are in CPUs, and None is no limit. The period and burst are as recorded unless they are given."""
        period, burst = period or self.period, self.limits.burst if burst is None else burst
        quotas = [None if cpus is None else max(round(cpus * period / US), SMALLEST_QUOTA // US) for cpus in limits]
        # The kernel allows no more burst than quota.
        return [Setting(quota, period // US, min(burst // US, quota or 0)) for quota in quotas]

    def candidates(self, settings: list[Setting]) -> list[Candidate]:
        """All of one period. They have figures only if those can be promised."""
        if not self.can_promise:
            withheld = None, None, NOT_MEASURED, NO_RANGES
            return [Candidate(each.quota_us, each.period_us, each.burst_us, *withheld, True) for each in settings]
        is_more = [(each.cpus or math.inf) > (self.recorded.cpus or math.inf) for each in settings]
        fits = [self._fit_for_more if each else self._fit for each in is_more]
        found: dict[Setting, Candidate] = {}
        for fit in dict.fromkeys(fits):
            own = [setting for setting, each in zip(settings, fits, strict=True) if each is fit]
            found |= dict(zip(own, self._replayed(fit, own), strict=True))
        return [found[each] for each in settings]

    def _replayed(self, fit: Fit, settings: list[Setting]) -> list[Candidate]:
        period, recorded = settings[0].period_us * US, self._fit.scenario
        scenarios = [
            replace(recorded, quota=(each.quota_us or UNLIMITED) * US, burst=each.burst_us * US, phase=phase)
            for each in settings
            for phase in (recorded.phase + period * step // PHASES for step in range(PHASES))
        ]
        claims, floor = tables.take(fit.replay.load.claims, self._probes), fit.floor[self._probes]
        starts, results = self.demand.requests.start[self._probes], []
        for index, each in enumerate(fit.replay.run(scenarios, period)):
            ends = self._fit.batched(starts, np.maximum(each.ends(claims), floor))
            results.append(RunFigures(each.stalled, exact_percentiles(self._latencies(ends, index % PHASES))))
        return [self._candidate(each, results[index * PHASES :][:PHASES]) for index, each in enumerate(settings)]

    def _candidate(self, setting: Setting, by_phase: list[RunFigures]) -> Candidate:
        latency, ranges = NOT_MEASURED, NO_RANGES
        if len(self.demand.requests):
            by_percentile = zip(*(each.latency_ns.named().values() for each in by_phase), strict=True)
            found = [_middle_and_range(list(values)) for values in by_percentile]
            latency, ranges = Percentiles(*(each[0] for each in found)), Percentiles(*(each[1] for each in found))
        stalled = _middle_and_range([each.stalled_ns for each in by_phase])
        return Candidate(setting.quota_us, setting.period_us, setting.burst_us, *stalled, latency, ranges, False)


class Replays:
    """Fits each replay once, so that a report and its page show the same one."""

    def __init__(self, evidence: Evidence, sampler: Sampler, logged: Requests | None = None) -> None:
        self.evidence, self._sampler, self._logged = evidence, sampler, logged
        self._fitted: dict[tuple[Knob, bool], Predictor] = {}

    def of(self, group: int, with_requests: bool = True) -> Predictor:
        """Without requests, all work is background."""
        if (key := (knob_of(self.evidence, group), with_requests)) not in self._fitted:
            requests = self._logged if with_requests else tables.empty(Requests)
            self._fitted[key] = Predictor(self.evidence, self._sampler.result(), requests, key[0])
        return self._fitted[key]
