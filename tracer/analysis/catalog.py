"""The threads and cgroups that a trace has met."""

from dataclasses import dataclass, field

import numpy as np

from tracer import tables
from tracer.host.cgroups import LONGEST_PERIOD, SHORTEST_PERIOD, CpuLimits
from tracer.recording.chunk import Chunk
from tracer.records import C, text
from tracer.tables import Array, Table

DEEPEST = 64
MOST_ENDED_THREADS = 10_000
MOST_NAMES = 100_000
MOST_LIMIT_CHANGES = 1000


@dataclass
class Group:
    path: str = "(unknown)"
    parent: int = 0
    limits: list[tuple[int, CpuLimits]] = field(default_factory=list)  # each with when it was first seen
    has_target: bool = False

    def limits_between(self, start: int, end: int) -> list[CpuLimits]:
        first = max((index for index, (time, _) in enumerate(self.limits) if time <= start), default=0)
        return [each for index, (time, each) in enumerate(self.limits) if index == first or start < time < end]


@dataclass(slots=True)
class Thread:
    tid: int | None  # as the tracer saw it; None outside its PID namespace
    pid: int | None
    comm: str
    since: int
    group: int = 0
    role: int = C.ROLE_TARGET
    policy: int = C.POLICY_NORMAL
    was_target: bool = False
    cpus: int = 0  # a bit for each allowed CPU
    until: int | None = None
    running: int = 0
    throttled: int = 0
    runqueue: int = 0
    exempt_policy: str | None = None  # the last that it ran under, of those that limits do not hold


class Catalog:
    def __init__(self, until: int) -> None:
        self._until = until  # what happens to threads later is not the report's concern
        self.groups: dict[int, Group] = {}
        self.threads: dict[int, Thread] = {}  # by serial number, since thread ids are reused
        self.names: dict[int, str] = {}  # the latest for each kernel thread id, watched or not
        self.forgotten = 0  # ended threads of the target that are no longer listed
        self._serials: dict[int, int] = {}
        self._count = 0

    def group(self, group: int) -> Group:
        return self.groups.get(group) or Group()

    def lineage(self, group: int) -> list[int]:
        """The group, then its ancestors."""
        found = [group]
        while (parent := self.group(found[-1]).parent) and len(found) < DEEPEST and parent not in found:
            found.append(parent)
        return found

    def is_under(self, groups: Array, ancestor: int) -> Array:
        return np.isin(groups, [each for each in set(groups.tolist()) if ancestor in self.lineage(each)])

    def serial_of(self, tid: int, time: int, is_new: bool = False) -> int:
        if is_new or self._serials.get(tid) not in self.threads:
            self._count += 1
            self._serials[tid] = self._count
            self.threads[self._count] = Thread(None, None, self.names.get(tid, "(unknown)"), time)
        return self._serials[tid]

    def places(self, tids: Array) -> Table:
        """For kernel thread ids: the `tid` that users know, or -1, and the `group`."""
        distinct, index = np.unique(tids, return_inverse=True)
        found = (self.threads.get(self._serials.get(tid, 0)) for tid in distinct.tolist())
        return tables.take(
            tables.from_rows(((t.tid or -1, t.group) if t else (-1, -1) for t in found), "tid", "group"), index
        )

    def name_of(self, tid: int) -> str:
        watched = self.threads.get(self._serials.get(tid, 0))
        return (
            watched.comm
            if watched and watched.until is None
            else self.names.get(tid, watched.comm if watched else "(unknown)")
        )

    def learn(self, chunk: Chunk) -> Array:
        """Returns the serial number for each thread record."""
        self._learn_groups(chunk)
        described, named = chunk.tables["thread"], chunk.tables["name"]
        columns = ("ts", "tid", "local_tid", "local_pid", "group", "role", "policy", "born", "comm", "affinity")
        serials = np.array([self._learn_thread(*row) for row in tables.rows(described, *columns)], np.int64)
        if len(self.names) > MOST_NAMES:
            self.names.clear()
        for tid, (time, comm) in {t: (ts, c) for ts, t, c in tables.rows(named, "ts", "tid", "comm")}.items():
            self.names[tid] = text(comm)
            thread = self.threads.get(self._serials.get(tid, 0))
            if thread and thread.since <= time and (thread.until is None or time <= thread.until):
                thread.comm = self.names[tid]
        return serials

    def _learn_thread(
        self,
        time: int,
        tid: int,
        local: int,
        pid: int,
        group: int,
        role: int,
        policy: int,
        born: int,
        comm: bytes,
        cpus: bytes,
    ) -> int:
        serial = self.serial_of(tid, time, bool(born))
        thread = self.threads[serial]
        if time > self._until:
            return serial
        if role != C.ROLE_NONE:
            thread.tid, thread.pid = local or thread.tid, pid or thread.pid
            thread.comm, thread.group, thread.role, thread.policy = text(comm), group, role, policy
            thread.cpus = int.from_bytes(cpus, "little")
        if role == C.ROLE_TARGET:
            thread.was_target = self.groups.setdefault(group, Group()).has_target = True
        return serial

    def _learn_groups(self, chunk: Chunk) -> None:
        columns = ("ts", "group", "parent", "quota", "period", "burst", "shares")
        for time, key, parent, *values in tables.rows(chunk.tables["group"], *columns):
            group = self.groups.setdefault(key, Group())
            group.parent, limits = parent, CpuLimits(*values)
            is_known = any(values) and (not limits.period or SHORTEST_PERIOD <= limits.period <= LONGEST_PERIOD)
            if is_known and (not group.limits or group.limits[-1][1] != limits):
                group.limits.append((time, limits))
                del group.limits[1:-MOST_LIMIT_CHANGES]
        for name, path in chunk.paths.items():
            self.groups.setdefault(int(name), Group()).path = path.replace("\0", "")

    def forget_briefest(self, ended_before: int) -> None:
        """Keeps memory flat through a fork storm."""
        if len(self.threads) < 2 * MOST_ENDED_THREADS:
            return
        ended = [s for s, t in self.threads.items() if t.until is not None and t.until < ended_before]
        ended.sort(key=lambda serial: self.threads[serial].running * self.threads[serial].was_target)
        for serial in ended[:-MOST_ENDED_THREADS]:
            self.forgotten += self.threads.pop(serial).was_target
        self._serials = {tid: serial for tid, serial in self._serials.items() if serial in self.threads}
