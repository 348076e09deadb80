"""Who each thread id is. Ids are reused, so each thread gets a serial number."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from tracer.arrays import tables
from tracer.model.records import EXEMPT_POLICIES, Descriptions, Names, Role
from tracer.model.sched import UNNAMED, Spells, Thread
from tracer.model.table import UNKNOWN, Column

# A request is measured seconds after its thread may have ended. These bound the memory of a fork storm.
MOST_ENDED_THREADS = 20_000
MOST_NAMES = 100_000


def _spells(threads: Iterable[Thread]) -> Spells:
    rows = [
        (each.serial, each.tid or UNKNOWN, each.group, each.role, each.policy in EXEMPT_POLICIES) for each in threads
    ]
    return tables.from_rows(Spells, rows)


class ThreadTracker:
    def __init__(self, until: int) -> None:
        self._until = until  # how threads change later is not the report's concern
        self._threads: dict[int, Thread] = {}  # by serial number
        self._serials: dict[int, int] = {}  # of the latest thread with each id
        self._names: dict[int, str] = {}  # the latest for each id, watched or not
        self._ended: deque[tuple[int, int]] = deque()  # ids and serial numbers, the oldest first
        self._changed: dict[int, Thread] = {}
        self._count = 0

    def _find(self, tid: int) -> Thread | None:
        return self._threads.get(self._serials.get(tid, 0))

    def _keep(self, thread: Thread) -> Thread:
        self._threads[thread.serial] = self._changed[thread.serial] = thread
        return thread

    def _meet(self, tid: int, time: int, is_new: bool = False) -> Thread:
        if not is_new and (known := self._find(tid)):
            return known
        self._count += 1
        self._serials[tid] = self._count
        return self._keep(Thread(self._count, self._names.get(tid, UNNAMED), time))

    def describe(self, seen: Descriptions) -> Spells:
        """Each description begins a spell."""
        serials = []
        for time, tid, born, role, local_tid, pid, group, policy, comm, affinity in tables.rows(
            *(seen.ts, seen.tid, seen.born, seen.role, seen.local_tid, seen.local_pid),
            *(seen.group, seen.policy, seen.comm, seen.affinity),
        ):
            known = self._meet(tid, time, born)
            serials.append(known.serial)
            if role != Role.NONE and time <= self._until:
                changed = Thread(
                    serial=known.serial,
                    comm=tables.text(comm),
                    since=known.since,
                    until=known.until,
                    tid=local_tid or known.tid,
                    pid=pid or known.pid,
                    group=group,
                    role=role,
                    policy=policy,
                    was_target=known.was_target or role == Role.TARGET,
                    cpus=int.from_bytes(affinity, "little"),
                )
                self._keep(changed)
        user_tids = np.array([self._threads[serial].tid or UNKNOWN for serial in serials], np.int64)
        is_exempt = np.isin(seen.policy, list(EXEMPT_POLICIES))
        return Spells(np.array(serials, np.int64), user_tids, seen.group, seen.role, is_exempt)

    def rename(self, names: Names) -> None:
        if len(self._names) > MOST_NAMES:
            self._names.clear()
        latest = {tid: (time, comm) for time, tid, comm in tables.rows(names.ts, names.tid, names.comm)}
        for tid, (time, comm) in latest.items():
            self._names[tid], thread = tables.text(comm), self._find(tid)
            if thread and thread.since <= time and (thread.until is None or time <= thread.until):
                self._keep(thread._replace(comm=self._names[tid]))

    def recall(self, tids: Column, times: Column) -> Spells:
        """For threads that act with no description: an id that comes back by exec, or one whose record is missing."""
        return _spells(self._meet(tid, time) for tid, time in tables.rows(tids, times))

    def note_life(self, tid: int, serial: int, until: int | None) -> None:
        if (thread := self._threads.get(serial)) and thread.until != until:
            self._keep(thread._replace(until=until))
            if until is not None:
                self._ended.append((tid, serial))

    def take_changes(self) -> list[Thread]:
        """The threads that are new or have changed since the last call."""
        changed, self._changed = list(self._changed.values()), {}
        while len(self._ended) > MOST_ENDED_THREADS:
            tid, serial = self._ended.popleft()
            if serial in self._threads and self._threads[serial].until is not None:
                del self._threads[serial]
                if self._serials.get(tid) == serial:
                    del self._serials[tid]
        return changed

    def identify(self, tids: Column) -> tuple[Column, Column]:
        """For kernel thread ids: the id that users know and the group, each UNKNOWN for a thread that was never met."""
        distinct, index = np.unique(tids, return_inverse=True)
        found = [self._find(tid) for tid in distinct.tolist()]
        user_tids = np.array([(each and each.tid) or UNKNOWN for each in found], np.int64)
        return user_tids[index], np.array([each.group if each else UNKNOWN for each in found], np.int64)[index]

    def name_of(self, tid: int) -> str:
        watched = self._find(tid)
        if watched and watched.until is None:
            return watched.comm
        return self._names.get(tid, watched.comm if watched else UNNAMED)
