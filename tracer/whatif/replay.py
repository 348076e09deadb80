"""Runs a demand through the kernel's bandwidth rules, under many limits and phases at once.

Within a period, work is done as fast as its threads can go, and never ahead of where it would be with no limit. When
the pool is empty, everything stops until the refill. So 50 ms of work that arrives at a refill, under 20 ms in 100,
runs at 0, 100 and 200, and is done at 210.

There are two kinds of work, the requests' and the background's. Arrays have a row for each, and a column for each
scenario.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracer.errors import CgtraceError
from tracer.model.table import Column
from tracer.units import MS
from tracer.whatif.demand import Demand, Work

STEPS = 32  # points at which a period is searched for the moment that its pool runs dry
MOST_PERIODS = 100_000  # a few seconds' work
REAL_SLEEP = MS  # less than this beyond a request's work is the error of the replay
REQUESTS = 0  # their row


@dataclass(frozen=True)
class Scenario:
    quota: float
    burst: int
    phase: int  # the time of some refill


@dataclass(frozen=True)
class Outcome:
    stalled: int
    finishes: Column  # of each request's work on the CPU
    refills: Column
    dry_at: Column  # for each period; the next refill, if its pool lasted

    def after_sleeping(self, sleeps: Column) -> Column:
        """A request that sleeps needs the CPU once more to answer, and a stall can hold that up too."""
        ends: Column = self.finishes + sleeps
        slept = np.flatnonzero((sleeps > REAL_SLEEP) & (ends < self.refills[-1]))
        period = np.searchsorted(self.refills, ends[slept], "right") - 1
        ends[slept] = np.where(ends[slept] > self.dry_at[period], self.refills[period + 1], ends[slept])
        return ends


def _spend(progress: Column, pool: Column) -> tuple[Column, Column]:
    """Stops each scenario where its pool runs dry, between two of the steps.

    `progress` is the work of each kind that could be done by each step. Returns the work that is done, and the share of
    the period for which the pool lasts.
    """
    used, every = progress.sum(0), np.arange(len(pool))
    step = np.minimum((used <= pool[:, None]).sum(1), STEPS).clip(1) - 1
    into = ((pool - used[every, step]) / np.maximum(used[every, step + 1] - used[every, step], 1e-9)).clip(0, 1)
    into = np.where(used[:, -1] > pool, into, 1)
    return progress[:, every, step] * (1 - into) + progress[:, every, step + 1] * into, (step + into) / STEPS


class Replay:
    def __init__(self, demand: Demand, parallelism: float) -> None:
        self.demand, self.parallelism = demand, parallelism
        work = demand.unhindered(parallelism)
        self.unhindered, self._work = work.end, Work.of(work, demand.costs)
        self._needed = self._work.at(self.unhindered)  # a request is done when this much work is
        self._ranked, self._arrivals = np.sort(self._needed), demand.requests.start.astype(float)

    def _speeds(self, refill: Column, period: int, served: Column, are_both_behind: Column) -> Column:
        """How many CPUs each kind of work can use. If both have a backlog, they share the host's."""
        demand = self.demand
        pending = np.searchsorted(self._arrivals, refill + period) - np.searchsorted(self._ranked, served, "right")
        background = np.full(len(refill), min(demand.background_threads, demand.cpus))
        speeds = np.stack((np.minimum(np.maximum(pending, 1), self.parallelism), background))
        shared: Column = speeds * np.where(are_both_behind, np.minimum(demand.cpus / speeds.sum(0), 1), 1)
        return shared

    def _finishes(self, refills: Column, served: Column, speeds: Column) -> Column:
        """When the work that had been served reached each request's level, in one scenario."""
        period = (np.searchsorted(served, self._needed - 1) - 1).clip(0)
        caught_up = refills[period] + (self._needed - served[period]) / speeds[period]
        finishes: Column = np.maximum(caught_up, self.unhindered)
        return finishes

    def run(self, scenarios: list[Scenario], period: int) -> Iterator[Outcome]:
        duration, count = self.demand.duration, self.demand.duration // period + 3
        if count > MOST_PERIODS:
            raise CgtraceError(f"whatif replays at most {MOST_PERIODS:,} periods; narrow it with --from and --to")
        quota, burst, phase = np.array([(each.quota, each.burst, each.phase) for each in scenarios], float).T
        refills = phase % period + period * np.arange(-1, count)[:, None]
        # By period: the requests' work that is done at its start, and their speed in it.
        served, speeds, dry_at = np.zeros(refills.shape), np.ones(refills.shape), refills + period
        done, pool, offsets = np.zeros((2, len(scenarios))), quota + burst, np.linspace(0, period, STEPS + 1)
        for index, refill in enumerate(refills[:-1]):
            times = refill[:, None] + offsets
            wanted = np.stack((self._work.at(times), self.demand.background.at(times))) - done[:, :, None]
            speed = self._speeds(refill, period, done[REQUESTS], (wanted[:, :, 0] > 1).all(0))
            gained, lasted = _spend(np.minimum(wanted, speed[:, :, None] * offsets), pool)
            done, pool = done + gained, np.minimum(pool - gained.sum(0) + quota, quota + burst)
            served[index + 1], speeds[index], dry_at[index] = done[REQUESTS], speed[REQUESTS], refill + lasted * period
        speeds[-1] = np.minimum(quota / period, self.parallelism)  # for a backlog that outlasts the recording
        stalled = (np.minimum(refills + period, duration) - np.maximum(dry_at, 0)).clip(0).sum(0)
        for each in range(len(scenarios)):
            finishes = self._finishes(refills[:, each], served[:, each], speeds[:, each])
            yield Outcome(int(stalled[each]), finishes, refills[:, each], dry_at[:, each])
