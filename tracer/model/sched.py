"""What threads and cgroups did. docs/architecture.md has a glossary."""

from dataclasses import dataclass
from typing import NamedTuple

from tracer.model.limits import CpuLimits
from tracer.model.records import Policy, Role
from tracer.model.table import Column, GroupSpans, Spans, Table

NO_GROUP = 0  # of a thread whose description is missing, and above the root
UNNAMED = "(unknown)"


class Cgroup(NamedTuple):
    path: str = UNNAMED
    parent: int = NO_GROUP
    limits: tuple[tuple[int, CpuLimits], ...] = ()  # each with when it was first seen
    since: int = 0  # when it was first seen
    removed_at: int | None = None


class Thread(NamedTuple):
    serial: int  # unlike a tid, never reused
    comm: str
    since: int  # when it was born or first seen
    until: int | None = None  # when it ended, or left the target
    tid: int | None = None  # as the tracer saw it; None outside its PID namespace
    pid: int | None = None
    group: int = NO_GROUP
    role: int = Role.TARGET
    policy: int = Policy.NORMAL
    was_target: bool = False
    cpus: int = 0  # a bit for each allowed CPU


@dataclass(frozen=True)
class Spells(Table):
    """Each is one thread for as long as its cgroup, role and policy stay the same."""

    serial: Column
    user_tid: Column  # as the tracer saw it, or UNKNOWN
    group: Column
    role: Column
    is_exempt: Column  # boolean: CPU limits do not hold its policy


@dataclass(frozen=True)
class ThreadSpans(Spans):
    """In order of thread, then time."""

    tid: Column  # the kernel's own
    cpu: Column
    spell: Column  # a row of the Spells that come with this table


@dataclass(frozen=True)
class Waits(ThreadSpans):
    """A thread is runnable but not running. `cpu` is the one that it gets in the end."""

    first_spell: Column  # the same as `spell`, unless that changed since the thread last ran
    slept_at: Column  # when it last left the CPU; the same as `start` if it was preempted
    waker: Column  # this and the next as in Switches
    cause: Column


@dataclass(frozen=True)
class SplitWaits(Waits):
    throttled: Column  # how much of it a limit caused; the rest is run-queue time


@dataclass(frozen=True)
class Legs(Spans):
    """The part of a wait that is spent on one CPU's queue."""

    cpu: Column
    spell: Column
    wait: Column  # its row, among the waits before they were cut to the selection


@dataclass(frozen=True)
class Stalls(ThreadSpans):
    """The part of a wait in which a limit held the thread's queue."""

    group: Column  # whose limit
    wait: Column


@dataclass(frozen=True)
class Throttles(GroupSpans):
    """One cgroup's queue on one CPU, from throttle to unthrottle. Their sum is what cpu.stat reports."""

    cpu: Column
    may_be_empty: Column  # this kernel also counts throttles that hold no task


@dataclass(frozen=True)
class Bursts(GroupSpans):
    """Overlapping throttles of one cgroup, merged: a stall in wall-clock time."""

    delayed: Column  # how many requests it held, or UNKNOWN
