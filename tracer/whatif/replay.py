"""Runs a load through the kernel's bandwidth rules, under many limits and phases at once.

Within a period, work is done as fast as its threads can go, and never ahead of where it would be with no limit. When
the pool is empty, everything stops until the refill. So 50 ms of work that arrives at a refill, under 20 ms in 100,
runs at 0, 100 and 200, and is done at 210.

There are two kinds of work, the requests' and the background's. Arrays have a row for each, and a column for each
scenario.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import numpy as np

from tracer.errors import CgtraceError
from tracer.model.table import Column
from tracer.whatif.demand import Demand
from tracer.whatif.load import Claims, Load

STEPS = 32  # points at which a period is searched for the moment that its pool runs dry
MOST_PERIODS = 100_000  # a few seconds' work
UNLIMITED = 1e15  # a quota that nothing can spend
REQUESTS = 0  # their row


@dataclass(frozen=True)
class Scenario:
    quota: float
    burst: int
    phase: int  # the time of some refill
    overrun: int  # the kernel charges at ticks, so a pool can be overdrawn by this much, which the next one repays


@dataclass(frozen=True)
class Outcome:
    """The columns have a row for each period."""

    stalled: int
    refills: Column
    dry_at: Column  # the next refill, if its pool lasted
    served: Column  # the requests' work that is done at its start
    speeds: Column  # and their speed in it

    def ends(self, claims: Claims) -> Column:
        period = (np.searchsorted(self.served, claims.level - 1) - 1).clip(0)
        caught_up = self.refills[period] + (claims.level - self.served[period]) / self.speeds[period]
        ends: Column = claims.end + (caught_up - claims.done).clip(0) * (claims.level > 0)
        back = np.flatnonzero(claims.returns & (ends < self.refills[-1]))
        period = np.searchsorted(self.refills, ends[back], "right") - 1
        ends[back] = np.where(ends[back] > self.dry_at[period], self.refills[period + 1], ends[back])
        return ends


def _spend(progress: Column, pool: Column) -> tuple[Column, Column]:
    """Stops each scenario where its pool runs dry, between two of the steps.

    `progress` is the work of each kind that could be done by each step. Returns the work that is done, and the share of
    the period for which the pool lasts.
    """
    used: Column = progress.sum(0)
    every = np.arange(len(pool))
    step: Column = np.minimum((used <= pool[:, None]).sum(1), STEPS).clip(1) - 1
    left: Column = pool - used[every, step]
    wanted: Column = used[every, step + 1] - used[every, step]
    into: Column = left / wanted.clip(1e-9)
    into = np.where(used[:, -1] > pool, into.clip(0, 1), 1)
    return progress[:, every, step] * (1 - into) + progress[:, every, step + 1] * into, (step + into) / STEPS


class Replay:
    def __init__(self, demand: Demand, load: Load) -> None:
        self._demand, self.load = demand, load
        self._levels = np.sort(load.claims.level[load.claims.level > 0])

    def _speeds(self, refill: Column, period: int, served: Column, are_both_behind: Column) -> Column:
        """How many CPUs each kind of work can use. If both have a backlog, they share the host's."""
        load, cpus, speeds = self.load, self._demand.cpus, np.empty((2, len(refill)))
        pending = load.arrivals.searchsorted(refill + period) - self._levels.searchsorted(served, "right")
        speeds[:] = (
            np.minimum(np.maximum(pending, 1), load.parallelism),
            np.full(len(refill), min(load.background_threads, cpus)),
        )
        shared: Column = speeds * np.where(are_both_behind, np.minimum(cpus / speeds.sum(0), 1), 1)
        return shared

    def _stalled(self, refills: Column, dry_at: Column, period: int) -> Column:
        demand = self._demand
        weights = demand.weights[(np.searchsorted(demand.windows.start, refills, "right") - 1).clip(0)]
        stalls = np.minimum(refills + period, demand.duration) - np.maximum(dry_at, 0)
        stalled: Column = (stalls.clip(0) * weights).sum(0)
        return stalled

    def run(self, scenarios: list[Scenario], period: int) -> Iterator[Outcome]:
        load, count = self.load, self._demand.duration // period + 3
        if count > MOST_PERIODS:
            raise CgtraceError(f"whatif replays at most {MOST_PERIODS:,} periods; narrow it with --from and --to")
        columns: list[Column] = list(np.array([astuple(each) for each in scenarios], float).T)
        quota, burst, phase, overrun = columns
        starts: Column = period * np.arange(-1, count)[:, None]
        refills: Column = phase % period + starts
        served, speeds, dry_at = np.zeros(refills.shape), np.ones(refills.shape), refills + period
        done, pool, offsets = np.zeros((2, len(scenarios))), quota + burst, np.linspace(0, period, STEPS + 1)
        phases, place = np.unique(phase % period, return_inverse=True)
        times: Column = (phases + starts)[:, :, None] + offsets
        asked = np.stack((load.work.at(times), load.background.at(times)), 1)  # by period, kind, phase and step
        for index, refill in enumerate(refills[:-1]):
            wanted = asked[index][:, place] - done[:, :, None]
            speed = self._speeds(refill, period, done[REQUESTS], (wanted[:, :, 0] > 1).all(0))
            gained, lasted = _spend(np.minimum(wanted, speed[:, :, None] * offsets), np.maximum(pool + overrun, 0))
            done, pool = done + gained, np.minimum(pool - gained.sum(0) + quota, quota + burst)
            served[index + 1], speeds[index], dry_at[index] = done[REQUESTS], speed[REQUESTS], refill + lasted * period
        speeds[-1] = np.minimum(quota / period, load.parallelism)  # for a backlog that outlasts the recording
        for each, stalled in enumerate(self._stalled(refills, dry_at, period).tolist()):
            yield Outcome(round(stalled), refills[:, each], dry_at[:, each], served[:, each], speeds[:, each])
