"""What a simulated thread can do. A script is an iterable of these steps; the thread exits when it ends.

Only Run takes CPU time, but every step needs the CPU. All times are multiples of TICK.
"""

from dataclasses import dataclass
from itertools import cycle

from tracer.model.records import Cause
from tracer.units import MS

TICK = MS // 2
PEER, PEER_ADDRESS = 7, "10.0.0.9:5432"  # whom every Call goes to


@dataclass(frozen=True)
class Run:
    time: int


@dataclass(frozen=True)
class Sleep:
    time: int
    cause: Cause = Cause.TIMER


@dataclass(frozen=True)
class Call:
    """Asks a service outside the target, and sleeps until it replies."""

    time: int


@dataclass(frozen=True)
class Ask:
    """Asks another tier of the target to do some work, and sleeps until it replies."""

    port: object
    work: tuple


@dataclass(frozen=True)
class Take:
    """Sleeps until the queue has an item, which the script is then sent."""

    queue: object


@dataclass(frozen=True)
class Read(Take):
    """Takes the next request from a port."""


@dataclass(frozen=True)
class Put:
    queue: object
    item: object


@dataclass(frozen=True)
class Send:
    """Part of the response to a request. The last one ends it."""

    request: object
    size: int = 100


def repeat(*steps):
    return cycle(steps)


def spin():
    return repeat(Run(1000 * MS))


def _answer(request):
    for step in request.work:
        yield Send(request) if step is Send else step
    if request.is_answered:
        yield Send(request)


def serve(port):
    """One request at a time, in order of arrival."""
    while True:
        yield from _answer((yield Read(port)))


def hand_off(port, queue, cost=TICK):
    while True:
        request = yield Read(port)
        yield Run(cost)
        yield Put(queue, request)


def work_on(queue):
    while True:
        yield from _answer((yield Take(queue)))
