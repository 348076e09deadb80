"""Requests, and where their time went."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from tracer.model.table import Column, GroupSpans, Spans

Amount = TypeVar("Amount", covariant=True)

PARTS = ("running", "throttled", "runqueue", "blocked")
PORT_BITS = 16  # a listener is one number: a Transport, above a port
PORT_MASK = (1 << PORT_BITS) - 1


@dataclass(frozen=True)
class Parts(Generic[Amount]):
    """The four things that time is spent on: as times, as shares, or as columns of either."""

    running: Amount  # on a CPU
    throttled: Amount  # held by a CPU limit
    runqueue: Amount  # waiting for a CPU that others had
    blocked: Amount  # asleep

    def __iter__(self) -> Iterator[Amount]:
        return iter((self.running, self.throttled, self.runqueue, self.blocked))

    def named(self) -> dict[str, Amount]:
        return dict(zip(PARTS, self, strict=True))


@dataclass(frozen=True)
class Requests(Spans):
    """From the arrival of the first byte to the end of the response. Any column but the parts may be UNKNOWN."""

    running: Column
    throttled: Column
    runqueue: Column
    blocked: Column
    culprit: Column  # the group whose limit held it longest; NO_GROUP if none did
    own_cpu: Column  # `running`, less the work on requests ahead of it
    unread: Column  # from its arrival to its first read
    listener: Column
    reader: Column  # the kernel's id of the thread that read it
    sender: Column  # and of the one that answered
    tid: Column  # the reader's id as the tracer saw it
    group: Column  # the reader's cgroup
    bytes_in: Column
    bytes_out: Column
    label: Column  # the number of its label in a log

    @property
    def parts(self) -> Parts[Column]:
        return Parts(self.running, self.throttled, self.runqueue, self.blocked)


@dataclass(frozen=True)
class Delays(GroupSpans):
    """When a request was held, and by which group's limit."""

    request: Column  # its row
