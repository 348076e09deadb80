"""What the probes report: a table for each kind of record, in order of time.

Names and numbers here are part of the recording format, and a test holds bpf/records.h to them. A recording that
lacks a column gives zeros, so choose a new column's meaning such that 0 is what older recordings meant.
A `tid` is the kernel's own thread id, and a `group` is the low half of a cgroup's id.
"""

from dataclasses import dataclass
from enum import IntEnum

from tracer.model.table import Column, Table, TextColumn


class State(IntEnum):
    ASLEEP = 0
    RUNNABLE = 1
    GONE = 2
    RUNNING = 3
    UNKNOWN = 4  # the records that would tell are missing


class Role(IntEnum):
    NONE = 0  # no longer watched
    TARGET = 1
    SHARER = 2  # not the target, but under one of its limits


class Policy(IntEnum):
    """The kernel's numbers for scheduling policies. Batch and idle ones count as normal."""

    NORMAL = 0
    FIFO = 1
    RR = 2
    DEADLINE = 6
    EXT = 7


# The policies that CPU limits do not hold, as reports name them. Their threads are neither charged nor throttled.
EXEMPT_POLICIES: dict[int, str] = {
    Policy.FIFO: "SCHED_FIFO",
    Policy.RR: "SCHED_RR",
    Policy.DEADLINE: "SCHED_DEADLINE",
    Policy.EXT: "sched_ext",
}
BPF_SCHEDULER = EXEMPT_POLICIES[Policy.EXT]


class QueueFlag(IntEnum):
    THROTTLED = 1
    RELEASED = 2  # the throttle `stamp`, or with 0 whichever was open, has just ended
    AGE_IS_LENGTH = 4
    HAS_TOTAL = 8
    MAY_BE_EMPTY = 16  # this kernel counts throttles that hold no task
    HAS_ROUGH_TOTAL = 32  # on a clock that slows down with the CPU


class Transport(IntEnum):
    TCP = 1
    UDP = 2
    UNIX = 3


class Cause(IntEnum):
    """What ended a sleep, if no watched thread did."""

    UNKNOWN = 0
    TIMER = 1
    CLIENT = 2  # data or a connection on a socket that the target serves
    PEER = 3  # a reply to one of its own calls
    THREAD = 4  # one outside the target
    DISK = 5
    MEMORY = 6
    FREEZER = 7


class Message(IntEnum):
    """Flags on an arrival, a read or a send."""

    INNER = 1  # the client is part of the target
    HTTP = 2  # the connection speaks HTTP/1
    HANDSHAKE = 4  # part of a handshake or login, after which the client is owed nothing
    UPKEEP = 8  # a goodbye or a heartbeat
    TOO_LATE = 16  # sent after the client had hung up
    FRAMED = 32  # the connection speaks HTTP/2, and its frames are recorded
    FRAMES_LOST = 64  # but some in this message may not be
    MULTIPLEXED = 128  # it speaks HTTP/2, and its frames cannot be followed
    SEALED = 256  # it may: its bytes cannot be seen, or it is under TLS and its handshake was not


class Frame(IntEnum):
    """The types of HTTP/2's frames that are recorded."""

    DATA = 0
    HEADERS = 1
    RESET = 3


@dataclass(frozen=True)
class RecordTable(Table):
    ts: Column  # when it happened


@dataclass(frozen=True)
class Switches(RecordTable):
    """A CPU passes from one thread to another."""

    state: Column  # the State that `prev` is left in; with no `prev`, any but 0 marks the second half of a switch
    cpu: Column
    prev: Column  # the tid that leaves; 0 if it is not watched
    next: Column  # the tid that comes; 0 if it is not watched
    waker: Column  # the watched thread that woke `next`; with a cause, the outsider's tid or the peer's id; or 0
    cause: Column
    waited: Column  # by `next`, since that wake-up


@dataclass(frozen=True)
class Migrations(RecordTable):
    """A waiting thread moves to another CPU's queue."""

    cpu: Column  # that it leaves
    tid: Column
    to_cpu: Column


@dataclass(frozen=True)
class Sightings(RecordTable):
    """A look at one limited group's run queue on one CPU."""

    flags: Column  # QueueFlags
    cpu: Column
    group: Column
    stamp: Column  # tells one throttle from the next
    age: Column  # since the throttle began
    total: Column  # the kernel's count of throttled time so far, this throttle left out


@dataclass(frozen=True)
class Refills(RecordTable):
    """A period ends, and a group gets its quota anew."""

    throttled: Column  # whether it was, in the period that ends
    cpu: Column
    group: Column


@dataclass(frozen=True)
class Holds(RecordTable):
    """An unwatched thread had the CPU, until `ts`, while the target queued."""

    is_real_time: Column
    cpu: Column
    tid: Column
    group: Column
    length: Column


@dataclass(frozen=True)
class Names(RecordTable):
    """A watched thread is renamed, or an unwatched one is introduced."""

    tid: Column
    comm: TextColumn


@dataclass(frozen=True)
class Outsiders(RecordTable):
    """An unwatched thread ends a watched one's long sleep."""

    tid: Column
    group: Column
    local_pid: Column  # of its service, in the tracer's PID namespace; 0 if outside it


@dataclass(frozen=True)
class Peers(RecordTable):
    """A service that the target calls. It is named again every two seconds while it replies."""

    family: Column  # AF_UNIX, AF_INET or AF_INET6
    port: Column
    peer: Column  # its id
    group: Column  # this and the next are 0 unless it is on this host
    local_pid: Column
    address: TextColumn  # in binary, or a path


@dataclass(frozen=True)
class Closes(RecordTable):
    """A connection ends."""

    may_send: Column  # only one end has hung up, so an answer may still follow
    has_unread: Column
    socket: Column


@dataclass(frozen=True)
class PortEvents(RecordTable):
    transport: Column
    port: Column  # 0 for Unix sockets


@dataclass(frozen=True)
class Arrivals(PortEvents):
    """A datagram is queued, or data on a stream that had none. Format 1 has only datagrams, with no transport."""

    socket: Column  # a number that no other open socket has
    flags: Column  # Messages


@dataclass(frozen=True)
class Reads(Arrivals):
    tid: Column
    bytes: Column  # saturates; 0 for an unseen read or a greeted connection, whose `ts` is that of the answer
    left: Column  # datagrams still queued; on a stream, later messages that were read with the first
    unread: Column  # since the data arrived; 0 if that was not seen


@dataclass(frozen=True)
class Sends(Arrivals):
    tid: Column
    bytes: Column
    late: Column  # how long ago the last byte really left


@dataclass(frozen=True)
class Packets(Arrivals):
    """Data arrives on an HTTP/2 connection, or behind unread data on one that may yet turn out to be."""

    position: Column  # TCP's sequence number of its first byte
    bytes: Column


@dataclass(frozen=True)
class Frames(RecordTable):
    """The read or send of the same time and socket completes a frame of HTTP/2."""

    type: Column
    is_read: Column
    is_last: Column  # of its stream, in this direction
    socket: Column
    stream: Column
    tid: Column
    position: Column  # as in Packets
    bytes: Column


@dataclass(frozen=True)
class Drops(PortEvents):
    """A listen queue or a receive buffer turned clients away."""

    count: Column


@dataclass(frozen=True)
class Replies(RecordTable):
    """A thread reads the reply to a call that it made to another service."""

    tid: Column
    peer: Column  # 0 if it has no address
    length: Column  # from the call to the reply's arrival
    unread: Column  # from then to the read
    caller: Column  # the tid that sent the call; 0 if that is not known
    replier: Column  # the watched thread that sent the reply, or 0


@dataclass(frozen=True)
class Descriptions(RecordTable):
    """A thread is seen for the first time, or has changed."""

    role: Column
    state: Column  # what it is doing; believed only if that is not known already
    born: Column  # just forked, so not an earlier owner of this id
    tid: Column
    local_tid: Column  # in the tracer's PID namespace; 0 if outside it
    local_pid: Column
    group: Column
    cpu: Column
    policy: Column
    comm: TextColumn
    affinity: TextColumn  # a bit for each allowed CPU, of the first 256


@dataclass(frozen=True)
class Groups(RecordTable):
    """A cgroup is seen for the first time, or its limits have changed."""

    group: Column
    parent: Column  # 0 for the root
    shares: Column  # on v1's scale
    quota: Column  # 0: unlimited
    period: Column
    burst: Column
    name: TextColumn


@dataclass(frozen=True)
class Removals(RecordTable):
    """A cgroup is removed."""

    group: Column


@dataclass(frozen=True)
class Records:
    """The tables under the names that a recording gives them."""

    switch: Switches
    migrate: Migrations
    queue: Sightings
    period: Refills
    holder: Holds
    name: Names
    outsider: Outsiders
    peer: Peers
    arrive: Arrivals
    read: Reads
    send: Sends
    packet: Packets
    frame: Frames
    call: Replies
    close: Closes
    drops: Drops
    traffic: PortEvents  # the target takes data from a port, on a kernel where that may go untimed
    thread: Descriptions
    group: Groups
    removal: Removals
