"""A trace in progress, as a stream of chunks."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tracer import __version__
from tracer.arrays import tables
from tracer.arrays.records import NO_RECORDS, by_name, each_table, merged, split
from tracer.capture.collector import Collector
from tracer.capture.groups import GroupNames
from tracer.capture.probes import Probes
from tracer.capture.watchlist import Watchlist
from tracer.host import memory, processes
from tracer.host.search import SHORTEST_PAUSE
from tracer.host.target import Target
from tracer.model.records import Records
from tracer.model.trace import CHUNK_RECORDS, CHUNK_TIME, STOPPED, Chunk, Header
from tracer.units import MS, SECOND

SETTLE = 20 * MS  # a record is stamped a moment before it can be read
LONGEST_POLL = 100 * MS


class Session:
    def __init__(self, probes: Probes, target: Target) -> None:
        self._probes = probes
        self._names = GroupNames()
        self._collector = Collector(probes)
        self._watchlist = Watchlist(probes, target)
        probes.attach()
        self._watchlist.start()
        self._held = NO_RECORDS
        self._paths: dict[int, str] = {}
        self._lost = self._untracked = self._time = self._origin = 0
        for _ in range(3):  # to find the target's groups, then their limits, then who shares those
            self._take_census()
            self._collect()
        self._memory_cgroups = memory.limited_cgroups(self._watchlist.threads())
        self._collector.take_backlog()
        self._collect()
        self._origin, wall = time.monotonic_ns(), time.time_ns()
        # Of a busy start-up, only the latest matters.
        self._held = each_table(
            self._shifted(self._held), lambda table: tables.take(table, slice(-CHUNK_RECORDS, None))
        )
        self.ending = STOPPED
        self.header = Header(
            cgtrace=__version__,
            host=os.uname().nodename,
            kernel=os.uname().release,
            cpus=len(processes.cpu_list("online")),
            cgroup_version=self._names.hierarchy.version,
            cgroup_mount=str(self._names.hierarchy.mount),
            cgroup_root=self._names.hierarchy.root,
            target=target.description,
            target_cgroups=target.cgroups,
            loader=probes.loader,
            hooks=probes.hooks,
            missing=probes.missing,
            monotonic_ns=self._origin,
            wall_ns=wall,
            target_pids=list(target.pids),
        )
        self._first = self._cut(0)

    def now(self) -> int:
        return time.monotonic_ns() - self._origin

    def _take_census(self) -> None:
        self._probes.share_limits(self._names.limits)
        self._probes.take_census(self._watchlist.threads)

    def _shifted(self, records: Records) -> Records:
        return each_table(records, lambda table: replace(table, ts=table.ts - self._origin))

    def _collect(self) -> None:
        fresh = self._collector.collect()
        self._paths |= self._names.learn(fresh)
        self._held = merged(self._held, self._shifted(fresh))

    def _take_losses(self) -> tuple[int, list[tuple[int, int]]]:
        """How many events have gone missing since the last call, and when."""
        untracked, gaps, self._collector.gaps = self._watchlist.untracked(), self._collector.gaps, []
        if untracked > self._untracked:
            self._untracked = untracked
            gaps.append((self._origin + self._time, time.monotonic_ns()))
        if gaps:
            self._watchlist.refresh()  # the lost records may have described threads
        before, self._lost = self._lost, self._collector.lost + self._probes.skipped_runs() + untracked
        return self._lost - before, [(max(start - self._origin, 0), stop - self._origin) for start, stop in gaps]

    def _cut(self, end: int) -> Chunk:
        start, (records, self._held) = self._time, split(self._held, end)
        if end:  # one that came too late for its own chunk joins the next
            records = each_table(records, lambda table: replace(table, ts=np.maximum(table.ts, start)))
        lost, gaps = self._take_losses()
        throttled_times, idle_times = self._names.throttled_times(), processes.idle_times()
        paths, self._paths, self._time = self._paths, {}, end
        refaults, clock = {} if end % SECOND else memory.refaults(self._memory_cgroups), (self.now(), time.time_ns())
        names = self._names.new_names()
        return Chunk(start, end, records, paths, lost, gaps, clock, throttled_times, idle_times, refaults, names)

    def _cut_until(self, end: int) -> Iterator[Chunk]:
        while self._time < end:
            stop = min(end, (self._time // CHUNK_TIME + 1) * CHUNK_TIME)
            for table in by_name(self._held).values():
                if len(table) > CHUNK_RECORDS:
                    stop = min(stop, max(int(table.ts[CHUNK_RECORDS]), self._time + 1))
            yield self._cut(stop)

    def chunks(self, duration: int | None, should_stop: Callable[[], bool]) -> Iterator[Chunk]:
        yield self._first
        end = duration
        while end is None or self._time < end:
            due = (self._time // CHUNK_TIME + 1) * CHUNK_TIME
            due = due if end is None else min(due, end)
            longest = SHORTEST_PAUSE if self._watchlist.is_looking else LONGEST_POLL
            self._collector.wait(min(due + SETTLE - self.now(), longest) / MS)
            self._collector.drain()
            if self._watchlist.find_successor():
                self._take_census()
            now = self.now()
            if end in (None, duration) and should_stop():
                end = min(now, end or now)
            if now >= due + SETTLE or self._collector.pending > CHUNK_RECORDS:
                if not self._watchlist.is_alive() and (end is None or now < end):
                    end, self.ending = now, "the target exited"
                if end is not None and now >= end:
                    self._take_census()
                self._collect()
                settled = now - SETTLE if now < due + SETTLE else (now - SETTLE) // CHUNK_TIME * CHUNK_TIME
                yield from self._cut_until(min(max(settled, min(due, now - SETTLE)), end or now))
                if self._time % SECOND == 0:
                    self._take_census()
