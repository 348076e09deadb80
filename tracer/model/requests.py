"""Requests, and where their time went."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from tracer.model.table import Column, GroupSpans, Spans, Table

PARTS = ("running", "throttled", "runqueue", "blocked")
# A listener is one number: whether it is inner, above a Transport, above a port.
PORT_BITS = 16
PORT_MASK = (1 << PORT_BITS) - 1
INNER = 1 << 24
TRANSPORT_MASK = INNER - 1 - PORT_MASK
STREAM_BITS = 31
STREAM_MASK = (1 << STREAM_BITS) - 1
# The reason for a sleep is one number too: a Cause, above a peer's id or an outside thread's group.
DETAIL_BITS = 32
DETAIL_MASK = (1 << DETAIL_BITS) - 1


class Ending(IntEnum):
    """For all but the first, a request's length is only a lower bound."""

    WHOLE = 0
    ABANDONED = 1  # the connection ended before the answer; it lasts until then
    WAITING = 2  # still unread or unanswered; it lasts until the end of the trace
    OLDER = 3  # it arrived before the trace, and lasts from time 0


class Party(NamedTuple):
    """Someone outside the target whom it waited for."""

    address: str | None  # of a peer
    group: int  # NO_GROUP unless it is on this host
    pid: int | None


@dataclass(frozen=True)
class Parts[Amount]:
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
    doubtful: Column  # the part of `throttled` that a runtime's own timer, if there was one, would have made harmless
    own_cpu: Column  # the CPU time that it used itself, in all cgroups
    ending: Column
    socket: Column  # for a stream of HTTP/2, above its number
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
    def is_stream(self) -> Column:
        is_stream: Column = self.socket >> STREAM_BITS > 1  # a socket alone has 32 bits, and the first is 2
        return is_stream

    @property
    def parts(self) -> Parts[Column]:
        return Parts(self.running, self.throttled, self.runqueue, self.blocked)


@dataclass(frozen=True)
class Delays(GroupSpans):
    """A group's limit held a request for `amount` of this time, which lies in one burst."""

    request: Column  # its row
    amount: Column


@dataclass(frozen=True)
class Amounts(Table):
    """Requests' time, split by a group or by a reason."""

    request: Column  # its row
    key: Column
    amount: Column


@dataclass(frozen=True)
class Breakdown:
    delays: Delays  # these add up to `throttled`,
    sleeps: Amounts  # these, by reason, to `blocked`,
    costs: Amounts  # and these, by group, to `own_cpu`


@dataclass(frozen=True)
class OwnSleeps(Table):
    """What requests would sleep for even on an idle server: their own timers, I/O and calls to outside peers."""

    request: Column  # its row
    amount: Column
    tid: Column  # the thread that slept longest with it
    on_threads: Column  # for how long any thread did


@dataclass(frozen=True)
class Segments(GroupSpans):
    """The paths of requests, in order of request and time. `group` is the thread's own."""

    request: Column  # its row, or in exports its id
    tid: Column  # as the tracer saw it; UNKNOWN while the request is with a peer
    state: Column  # a place in PARTS
    detail: Column  # if throttled, the group whose limit it was; if blocked, the reason


@dataclass(frozen=True)
class TimerSigns:
    """What would show that the serving threads keep timers of their own, which the kernel cannot see."""

    requests: int = 0  # that called no other service
    idled: int = 0  # of those: its thread did other requests, and slept until a timer
    outlasted: int = 0  # its thread answered others and went on to read more
    time: int = 0  # over which the next two were looked for
    free_time: int = 0  # with no request in flight
    free_work: int = 0  # for how much of that the serving threads ran, or waited to
