"""What a world is made of."""

from collections import deque
from dataclasses import dataclass, field

from tests.simulator.scripts import TICK
from tracer.model.records import EXEMPT_POLICIES, Role
from tracer.model.requests import PARTS


@dataclass(eq=False)
class Lane:
    """One cgroup's queue on one CPU."""

    throttled_since: int | None = None
    own_total: int = 0  # in its own throttles that are over
    held_total: int = 0  # under its own throttle or an ancestor's, up to now
    held_before: int = 0  # the same, when this throttle began
    last_sighted: tuple | None = None


@dataclass(eq=False)
class Cgroup:
    id: int
    path: str
    parent: Cgroup | None
    quota: int
    period: int
    shares: int
    lanes: list[Lane]
    pool: int = 0

    def __post_init__(self):
        self.lineage = [self, *(self.parent.lineage if self.parent else [])]


@dataclass(eq=False)
class Queue:
    items: deque = field(default_factory=deque)
    takers: deque = field(default_factory=deque)


@dataclass(eq=False)
class Thread:
    tid: int
    pid: int
    comm: str
    cgroup: Cgroup
    script: object
    cpu: int
    role: int
    policy: int
    is_pinned: bool
    step: object = None  # the one that it is in the middle of
    work_left: int = 0
    woke_at: int | None = None
    waker: int = 0
    cause: int = 0
    asked_at: int = 0
    replied_at: int = 0
    replier: Thread | None = None
    states: list = field(default_factory=list)  # the truth: a part's name for each tick, or None if it did not exist

    @property
    def is_watched(self):
        return self.role != Role.NONE

    @property
    def limits(self):
        return [] if self.policy in EXEMPT_POLICIES else self.cgroup.lineage

    @property
    def is_held(self):
        return any(group.lanes[self.cpu].throttled_since is not None for group in self.limits)

    def times(self, start=0, end=None):
        """The truth, under the names that exports give it."""
        states = self.states[start // TICK : None if end is None else end // TICK]
        return {f"{part}_ns": states.count(part) * TICK for part in PARTS}


@dataclass(eq=False)
class Request:
    port: Port
    socket: int
    start: int
    work: list
    is_answered: bool
    caller: Thread | None = None  # if it comes from another tier
    flags: int = 0
    given_up: int | None = None
    reader: Thread | None = None  # these three are the truth, once the world has run
    read: int | None = None
    end: int | None = None


@dataclass(eq=False)
class Port(Queue):
    world: object = None
    number: int = 0
    transport: int = 0
    requests: list = field(default_factory=list)

    def request(self, at, work=(), connection=None, is_answered=True, timeout=None, flags=0):
        """Each has its own connection, unless they are given the same number. Datagrams share one socket."""
        socket = self.world.socket_for(self, connection)
        self.requests.append(request := Request(self, socket, at, list(work), is_answered, flags=flags))
        self.world.at(at, self.world.kernel.arrive, request)
        if timeout:
            self.world.at(at + timeout, self.world.kernel.hang_up, request)
        return request
