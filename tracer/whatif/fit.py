"""Fits the replay of a demand to the limits under which it was recorded."""

import numpy as np

from tracer.measure.evidence import Evidence
from tracer.measure.knobs import Knob
from tracer.model.limits import USUAL_PERIOD
from tracer.model.table import Column
from tracer.units import MS, US
from tracer.whatif.demand import Demand
from tracer.whatif.load import load_under
from tracer.whatif.replay import UNLIMITED, Outcome, Replay, Scenario
from tracer.whatif.unlimited import schedule_of

# Up to a tick at 250 Hz; or less than nothing, where some of the pool is stranded on another CPU.
OVERRUNS = (0, MS // 2, MS, 2 * MS, 4 * MS, -MS // 20, -MS // 2)
BATCHINGS = (0, 0.5, 1, 1.5)  # of the wait for that later work
MOST_OTHER_LIMITS = 3  # those that held the target longest
SURPRISE = 5 * MS  # a residue is real if it is over this, and over all that the replay explains
FEWEST_CLEAR = 0.02  # of the requests: fewer that met no stall cannot speak for the rest


def _batched(starts: Column, ends: Column, share: float) -> Column:
    """A server of streams may finish an answer only after the work that arrived meanwhile, as grpc-js does."""
    if not share:
        return ends
    with_later = np.maximum.accumulate(ends)[(starts.searchsorted(ends, "right") - 1).clip(0)]
    batched: Column = ends + share * (with_later - ends).clip(0)
    return batched


class Fit:
    """A request that passes several limits ends when the slowest of them lets it."""

    def __init__(self, evidence: Evidence, demand: Demand, knob: Knob) -> None:
        self._evidence, self._demand, self._schedule = evidence, demand, schedule_of(demand)
        self.replay = self._replay_of(knob.group)
        others = [each for each in evidence.listed_groups if evidence.limits(each).cpus and each not in knob.groups]
        others.sort(key=lambda each: -evidence.usage.target_held_by[each])
        self.floor = self._under(others[:MOST_OTHER_LIMITS], self._schedule.ends)  # the ends with the knob's lifted
        self.scenario, self.outcome, self._batching = self._as_recorded(self.replay, knob.group)
        ends = self._under(list(knob.above), np.maximum(self.floor, self.outcome.ends(self.replay.load.claims)))
        self.ends = self.batched(demand.requests.start, ends)
        self._was_held = self.ends >= self.batched(demand.requests.start, self._schedule.ends) + US

    def batched(self, starts: Column, ends: Column) -> Column:
        """From the ends in order of arrival, to those that this server would give."""
        return _batched(starts, ends, self._batching)

    def _replay_of(self, group: int) -> Replay:
        return Replay(self._demand, load_under(group, self._demand, self._schedule, self._evidence.cgroups))

    def _as_recorded(self, replay: Replay, group: int) -> tuple[Scenario, Outcome, float]:
        """The group's limit as it was, with the overrun that comes nearest to the recorded latencies or stalls."""
        limits, phase, requests = (
            self._evidence.limits(group),
            self._demand.refills.get(group, 0),
            self._demand.requests,
        )
        scenarios = [Scenario(limits.quota or UNLIMITED, limits.burst, phase, each) for each in OVERRUNS]
        recorded, bursts = np.sort(requests.length), self._evidence.bursts

        def error(fit: tuple[Scenario, Outcome, float]) -> float:
            _, outcome, batching = fit
            if not len(requests):
                return abs(outcome.stalled - int(bursts.length[bursts.group == group].sum()))
            ends = _batched(requests.start, outcome.ends(replay.load.claims), batching)
            return float(np.square(np.sort(ends - requests.start) - recorded).sum())

        outcomes = zip(scenarios, replay.run(scenarios, limits.period or USUAL_PERIOD), strict=True)
        batchings = BATCHINGS if requests.is_stream.any() else BATCHINGS[:1]
        return min(((*each, batching) for each in outcomes for batching in batchings), key=error)

    def _under(self, groups: list[int], ends: Column) -> Column:
        for replay, group in zip(map(self._replay_of, groups), groups, strict=True):
            if replay.load.work.total:
                ends = np.maximum(ends, self._as_recorded(replay, group)[1].ends(replay.load.claims))
        return ends

    def _met_no_stall(self) -> Column:
        """Marks the requests that were not throttled, in the recording or its replay, nor behind a stall's backlog."""
        requests, bursts = self._demand.requests, self._demand.bursts
        is_clear: Column = (requests.throttled == 0) & ~self._was_held
        if len(bursts):
            burst_ends = np.append(-np.inf, np.sort(bursts.end))
            last_burst_end = burst_ends[np.searchsorted(burst_ends, requests.start) - 1]
            backlog_until = np.maximum.accumulate(np.where(is_clear, -np.inf, requests.end))
            is_clear &= (requests.start > backlog_until) | (backlog_until < last_burst_end)
        return is_clear

    def _later_work(self) -> Column:
        """Of the requests that arrived during each. A server that takes turns does it first, and they gain by that."""
        requests, costs = self._demand.requests, sum(each.costs for each in self._demand.tiers)
        through = np.cumsum(np.zeros(len(requests)) + costs)
        work: Column = through[requests.start.searchsorted(requests.end, "right") - 1] - through
        return work

    def residues(self, rows: Column, draws: int) -> Column:
        """Those requests' time beyond the replay's, as on a busy host, with a row for each draw.

        One that met a stall borrows from the others. Which one gets a large residue is luck, so each draw differs.
        """
        residues: Column = self._demand.requests.end - self.ends
        is_clear = self._met_no_stall()
        if is_clear.sum() < max(FEWEST_CLEAR * len(residues), 1):
            return np.zeros((draws, len(rows)))
        surprise, replayed = residues - self._later_work(), self.ends - self._demand.requests.start
        # Small ones are mostly the replay's own error, which would only widen the tail.
        lent = np.where(surprise > np.maximum(replayed, SURPRISE), residues, np.median(residues[is_clear]))[is_clear]
        drawn, chance, borrowers = np.tile(residues[rows], (draws, 1)), np.random.default_rng(1), ~is_clear[rows]
        for each in drawn:
            each[borrowers] = np.resize(chance.permutation(lent), borrowers.sum())
        return drawn
