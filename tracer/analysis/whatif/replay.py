"""Runs a demand through the kernel's bandwidth rules, under many limits and phases at once.

Within a period, work is done as fast as its threads can go, and never ahead of where it
would be with no limit. When the pool is empty, everything stops until the refill.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracer.analysis.whatif.demand import Demand, Work
from tracer.errors import CgtraceError
from tracer.tables import Array
from tracer.units import MS

STEPS = 32  # points at which a period is searched for the moment that its pool runs dry
MOST_PERIODS = 100_000


@dataclass(frozen=True)
class Scenario:
    quota: float
    burst: int
    phase: int


@dataclass(frozen=True)
class Outcome:
    stalled: int
    finishes: Array  # of each request's work on the CPU
    refills: Array
    dry_at: Array  # for each period; the next refill, if its pool lasted

    def after_sleeping(self, sleeps: Array) -> Array:
        """A request that sleeps needs the CPU once more to answer, and a stall can hold that up too."""
        ends: Array = self.finishes + sleeps
        slept = np.flatnonzero((sleeps > MS) & (ends < self.refills[-1]))
        period = np.searchsorted(self.refills, ends[slept], "right") - 1
        ends[slept] = np.where(ends[slept] > self.dry_at[period], self.refills[period + 1], ends[slept])
        return ends


class Replay:
    def __init__(self, demand: Demand, parallelism: float) -> None:
        self.demand, self.parallelism = demand, parallelism
        begins, self.unhindered = demand.unhindered(parallelism)
        self._work = Work.of(begins, self.unhindered, demand.requests["cost"])
        self._needed = self._work.at(self.unhindered)  # a request is done when this much work is
        self._ranked, self._arrivals = np.sort(self._needed), demand.requests["start"].astype(float)

    def _rates(self, refill: Array, period: int, served: Array, is_behind: Array) -> Array:
        """How many CPUs the requests and the background can each use."""
        demand = self.demand
        pending = np.searchsorted(self._arrivals, refill + period) - np.searchsorted(self._ranked, served, "right")
        rates = np.stack(
            (
                np.minimum(np.maximum(pending, 1), self.parallelism),
                0 * refill + min(demand.background_threads, demand.cpus),
            )
        )
        shared: Array = rates * np.where(is_behind, np.minimum(demand.cpus / rates.sum(0), 1), 1)
        return shared

    def run(self, scenarios: list[Scenario], period: int) -> Iterator[Outcome]:
        duration, count = self.demand.duration, self.demand.duration // period + 3
        if count > MOST_PERIODS:
            raise CgtraceError(f"whatif replays at most {MOST_PERIODS:,} periods; narrow it with --from and --to")
        quota, burst, phase = np.array([(each.quota, each.burst, each.phase) for each in scenarios], float).T
        refills = phase % period + period * np.arange(-1, count)[:, None]
        served, rates, dry_at = np.zeros(refills.shape), np.ones(refills.shape), refills + period
        done, pool, offsets = np.zeros((2, len(scenarios))), quota + burst, np.linspace(0, period, STEPS + 1)
        every = np.arange(len(scenarios))
        for index, refill in enumerate(refills[:-1]):
            times = refill[:, None] + offsets
            wanted = np.stack((self._work.at(times), self.demand.background.at(times))) - done[:, :, None]
            speed = self._rates(refill, period, done[0], (wanted[:, :, 0] > 1).all(0))
            progress = np.minimum(wanted, speed[:, :, None] * offsets)
            used = progress.sum(0)
            step = np.minimum((used <= pool[:, None]).sum(1), STEPS).clip(1) - 1
            into = ((pool - used[every, step]) / np.maximum(used[every, step + 1] - used[every, step], 1e-9)).clip(0, 1)
            is_dry = used[:, -1] > pool
            into = np.where(is_dry, into, 1)
            gained = progress[:, every, step] * (1 - into) + progress[:, every, step + 1] * into
            done, pool = done + gained, np.minimum(pool - gained.sum(0) + quota, quota + burst)
            served[index + 1], rates[index] = done[0], speed[0]
            dry_at[index] = refill + (step + into) * period / STEPS
        stalled = (np.minimum(refills + period, duration) - np.maximum(dry_at, 0)).clip(0).sum(0)
        for each in every:
            levels = served[:, each]
            rates[-1, each] = min(quota[each] / period, self.parallelism)  # a backlog that outlasts the recording
            within = (np.searchsorted(levels, self._needed - 1) - 1).clip(0)
            caught_up = refills[within, each] + (self._needed - levels[within]) / rates[within, each]
            yield Outcome(int(stalled[each]), np.maximum(caught_up, self.unhindered), refills[:, each], dry_at[:, each])
