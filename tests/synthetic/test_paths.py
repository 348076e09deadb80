"""Requests that pass through several threads and tiers, to the nanosecond."""

import random

import numpy as np
import pytest

from tests.formats.test_exports import assert_fits_the_schemas
from tests.simulator.scripts import (
    PEER_ADDRESS,
    TICK,
    Ask,
    Call,
    Put,
    Read,
    Run,
    Send,
    Sleep,
    Take,
    hand_off,
    repeat,
    serve,
    spin,
    work_on,
)
from tests.simulator.world import World
from tracer.arrays.journal import Page
from tracer.arrays.track import Track
from tracer.model.records import Cause, Role, Transport
from tracer.model.table import Spans
from tracer.reconstruct.paths.history import HandOffs
from tracer.reconstruct.paths.walk import Trails, Turns, Walk
from tracer.units import MS, SECOND


def path_of(recording, request):
    return [
        (
            each["start_ns"] / MS,
            each["cgroup"],
            each["state"],
            each["throttled_by"] or each["peer"] or each["blocked_on"],
        )
        for each in recording.timeline["paths"]
        if each["request"] == request["id"]
    ]


def two_tiers(front_quota=0, back_quota=10 * MS, transport=Transport.TCP):
    world = World()
    front, back = world.port(80), world.port(6379 * (transport == Transport.TCP), transport)
    world.thread("app", world.cgroup("/pod/app", front_quota), serve(front))
    world.thread("db", world.cgroup("/pod/db", back_quota), serve(back), cpu=1)
    return world, front, back


@pytest.mark.parametrize("transport", [Transport.TCP, Transport.UNIX], ids=lambda each: each.name)
def test_a_request_through_two_tiers(tmp_path, transport):
    """The one that docs/requests.md draws."""
    world, front, back = two_tiers(transport=transport)
    front.request(100 * MS, [Run(2 * MS), Ask(back, [Run(14 * MS)]), Run(MS)])
    recording = world.run(SECOND).recording(tmp_path)
    (request,), (inner,) = recording.timeline["requests"], recording.timeline["inner_requests"]
    assert path_of(recording, request) == [
        (100, "/pod/app", "running", None),
        (102, "/pod/db", "running", None),
        (112, "/pod/db", "throttled", "/pod/db"),
        (200, "/pod/db", "running", None),
        (204, "/pod/app", "runqueue", None),
        (204.5, "/pod/app", "running", None),
    ]
    assert (request["throttled_ns"], request["own_cpu_ns"], inner["own_cpu_ns"]) == (88 * MS, 17 * MS, 14 * MS)
    assert [(each["inner"], each["requests"]["count"]) for each in recording.summary["ports"]] == [
        (False, 1),
        (True, 1),
    ]
    assert (recording.summary["requests"]["count"], recording.verdict["cgroup"]) == (1, "/pod/db")
    assert recording.summary["requests"]["own_cpu_mean_ns"] == {"/pod/app": 3 * MS, "/pod/db": 14 * MS}
    assert_fits_the_schemas(recording.timeline)
    assert [each["requests_delayed"] for each in recording.timeline["bursts"]] == [1]


def test_the_throttled_part_is_split_by_limit(tmp_path):
    world, front, back = two_tiers(front_quota=20 * MS)
    front.request(100 * MS, [Run(25 * MS), Ask(back, [Run(14 * MS)]), Run(MS)])
    requests = world.run(SECOND).recording(tmp_path).summary["requests"]
    held = {path: share * 205.5 for path, share in requests["tail_throttled_by"].items()}
    assert held == pytest.approx({"/pod/app": 80, "/pod/db": 85})


def test_cpu_in_another_cgroup_does_not_exceed_this_ones_quota(tmp_path):
    world, front, back = two_tiers(front_quota=5 * MS, back_quota=0)
    for _ in range(12):
        front.request(0, [Run(2 * MS), Ask(back, [Run(12 * MS)]), Run(TICK)])
    recording = world.run(SECOND).recording(tmp_path)
    assert recording.verdict["cgroup"] == "/pod/app"
    assert "request_exceeds_quota" not in recording.findings


def test_a_caller_that_is_busy_when_the_reply_comes(tmp_path):
    """No wake-up leads to the inner tier, so the reply itself must."""
    world, front, back = two_tiers()
    request = front.request(100 * MS, [Run(2 * MS), Ask(back, [Run(14 * MS)]), Run(MS)])
    trace = world.run(SECOND)
    trace.records.switch.waker[:] = 0
    (traced,) = trace.recording(tmp_path).timeline["requests"]
    assert (traced["end_ns"], traced["throttled_ns"], traced["blocked_ns"]) == (request.end, 88 * MS, 0)


def test_health_checks_do_not_speak_for_a_throttled_inner_tier(tmp_path):
    world = World()
    front, back, app = world.port(80), world.port(81), world.cgroup("/app")
    world.thread("health", app, serve(front))
    world.thread("worker", app, [Ask(back, [Run(4 * MS)]), Run(TICK)] * 30)
    world.thread("db", world.cgroup("/db", 10 * MS), serve(back), cpu=1)
    for time in range(0, 2 * SECOND, 90 * MS):
        front.request(time, [Run(TICK)])
    recording = world.run(2 * SECOND).recording(tmp_path)
    assert recording.verdict["text"].endswith("tcp port 81: their p99 is 92 ms, and 96% of their tail is throttling.")
    assert "harmless_throttling" not in recording.findings


def test_inner_requests_count_when_nothing_comes_from_outside_or_their_port_is_chosen(tmp_path):
    world, _, back = two_tiers()
    world.thread("load", world.cgroups["/pod/app"], [Ask(back, [Run(4 * MS)]), Run(TICK)] * 12)
    recording = world.run(SECOND).recording(tmp_path)
    assert (recording.summary["requests"]["count"], recording.verdict["cgroup"]) == (12, "/pod/db")
    world, front, back = two_tiers()
    front.request(0, [Ask(back, [Run(MS)]), Run(TICK)] * 3)
    assert world.run(SECOND).recording(tmp_path).report("--port", 6379)["requests"]["count"] == 3


@pytest.mark.parametrize("cause", [Cause.TIMER, Cause.DISK, Cause.MEMORY, Cause.FREEZER, Cause.UNKNOWN])
def test_a_sleep_is_booked_to_what_ended_it(tmp_path, cause):
    world, front, _ = two_tiers()
    front.request(100 * MS, [Run(MS), Sleep(30 * MS, cause), Run(MS), Call(8 * MS)])
    recording = world.run(SECOND).recording(tmp_path)
    sleeps = [(each["kind"], each["peer"], each["share"]) for each in recording.summary["requests"]["tail_blocked_on"]]
    assert sleeps == [(cause.name.lower(), None, 0.75), ("peer", PEER_ADDRESS, 0.2)]
    assert "will not help" not in recording.verdict["text"]
    assert "run cgtrace where it is" in recording.findings["waits_outside"]["advice"]


def test_a_lock_that_a_thread_in_another_cgroup_holds(tmp_path):
    world, front, _ = two_tiers()
    lock = world.queue()
    holder = world.thread("holder", world.cgroup("/pod/backup"), [Sleep(150 * MS), Put(lock, 1)], cpu=1, role=Role.NONE)
    front.request(100 * MS, [Run(MS), Take(lock)])
    recording = world.run(SECOND).recording(tmp_path)
    (sleep,) = recording.summary["requests"]["tail_blocked_on"]
    assert (sleep["kind"], sleep["cgroup"], sleep["pid"]) == ("thread", "/pod/backup", holder.pid)
    assert recording.findings["waits_outside"]["command"] == "sudo cgtrace --cgroup /pod"


@pytest.mark.parametrize("start", [100 * MS, 400 * MS, 450 * MS], ids=["early", "up to a chunk's edge", "across one"])
def test_asking_again_and_again_for_a_lock_is_a_wait_for_its_throttled_holder(tmp_path, start):
    """The request's own sleep of 10 ms stays a timer."""
    world = World()
    app, port, lock = world.cgroup("/app", 20 * MS), world.port(80), world.queue()
    refill, naps = start // (100 * MS) * 100 * MS + 100 * MS, (100 * MS - start % (100 * MS)) // (5 * MS) - 2
    world.thread("holder", world.cgroup("/holder", 5 * MS), [Run(8 * MS), Put(lock, 1)], cpu=1, born=start)
    world.thread("worker", app, serve(port))
    port.request(start, [Sleep(10 * MS), *[Sleep(5 * MS)] * naps, Take(lock), Run(TICK)])
    (request,) = world.run(SECOND).recording(tmp_path).timeline["requests"]
    assert (request["blocked_ns"], request["throttled_ns"]) == (10 * MS, refill - start - 10 * MS)


@pytest.mark.parametrize("connection", [1, 2], ids=["kept", "new"])
def test_a_brief_wait_for_a_lock_does_not_hand_the_whole_request_to_its_holder(tmp_path, connection):
    world, front, _ = two_tiers()
    lock, start = world.queue(), 600 * MS
    world.thread("spinner", world.cgroups["/pod/db"], [Run(35 * MS), Put(lock, 1), Run(MS)], cpu=1, born=start)
    front.request(0, [Sleep(550 * MS)], connection=1)
    front.request(start, [Run(MS), Sleep(302 * MS), Take(lock)], connection=connection)
    _, request = sorted(world.run(SECOND).recording(tmp_path).timeline["requests"], key=lambda each: each["start_ns"])
    assert (request["blocked_ns"], request["running_ns"], request["throttled_ns"]) == (302 * MS, 3 * MS, 0)


def test_own_cpu_follows_a_request_through_a_worker_that_touches_no_socket(tmp_path):
    def pass_on(source, destination):
        while True:
            request = yield Take(source)
            yield from request.work
            yield Put(destination, request)

    def write(source):
        while True:
            request = yield Take(source)
            yield from (Run(TICK), Send(request))

    world = World(cpus=3)
    group, port, jobs, replies = world.cgroup("/web"), world.port(80), world.queue(), world.queue()
    for cpu, script in enumerate([hand_off(port, jobs), pass_on(jobs, replies), write(replies)]):
        world.thread(f"stage {cpu}", group, script, cpu=cpu)
    port.request(100 * MS, [Run(5 * MS)])
    port.request(101 * MS, [Run(7 * MS)])
    requests = world.run(SECOND).recording(tmp_path).timeline["requests"]
    assert [(each["own_cpu_ns"] / MS, each["running_ns"] / MS) for each in requests] == [(6, 6), (8, 12)]


def sleeper_beside_work(quota, work):
    """An event loop that keeps the first request's timer itself, for 250 ms, and meanwhile answers a second."""

    def loop(port):
        while True:
            sleeper = yield Read(port)
            yield Run(TICK)
            yield Send((yield Read(port)))
            yield from work(sleeper)
            yield Send(sleeper)

    world = World()
    port = world.port(80)
    world.thread("loop", world.cgroup("/web", quota), loop(port))
    for start in range(0, 4 * SECOND, SECOND):
        port.request(start, [])
        port.request(start + MS, [])
    return world.run(4 * SECOND)


def test_a_stall_between_two_idle_moments_did_not_delay_a_timer(tmp_path):
    trace = sleeper_beside_work(10 * MS, lambda _: [Sleep(5 * MS), Run(15 * MS), Sleep(145 * MS)])
    recording = trace.recording(tmp_path)
    assert len(recording.timeline["bursts"]) == 4
    assert recording.summary["requests"]["delayed_by_throttle"] == 0


def test_a_thread_that_is_never_idle_gives_a_range_and_a_plain_one_does_not(tmp_path):
    def with_background(port):
        while True:
            yield Run(TICK)
            if port.items:
                request = yield Read(port)
                yield from (Run(25 * MS), Send(request))

    for script, has_range in ((with_background, True), (serve, False)):
        world = World()
        port = world.port(80)
        world.thread("server", world.cgroup("/web", 10 * MS), script(port))
        for start in range(0, 4 * SECOND, SECOND):
            port.request(start, [Run(25 * MS)])
        recording = world.run(4 * SECOND).recording(tmp_path)
        low, high = recording.summary["requests"]["tail_throttled_range"]
        assert (low * 205, high * 205) == pytest.approx((90 if has_range else 180, 180), rel=0.01)
        assert ("between" in recording.verdict["text"]) == has_range
        assert ("request_exceeds_quota" in recording.findings) != has_range


@pytest.mark.parametrize("seed", range(6))
def test_the_parts_are_the_sums_over_the_path(tmp_path, seed):
    chance, (world, front, back) = random.Random(seed), two_tiers(front_quota=15 * MS)
    pooled, jobs, group = world.port(81), world.queue(), world.cgroups["/pod/app"]
    world.thread("reader", group, hand_off(pooled, jobs))
    world.thread("worker", group, work_on(jobs), cpu=1)
    world.thread("hog", world.cgroup("/hog"), chance.choice([spin(), repeat(Run(MS), Sleep(MS))]), role=Role.NONE)
    for _ in range(30):
        middle = chance.choice([Sleep(4 * MS), Call(3 * MS), Ask(back, [Run(chance.randint(1, 12) * TICK)])])
        chance.choice([front, pooled]).request(chance.randrange(2000) * TICK, [Run(2 * MS), middle, Run(TICK)])
    timeline = world.run(2 * SECOND).recording(tmp_path).timeline
    assert len(timeline["requests"]) == 30
    for request in timeline["requests"]:
        path = [each for each in timeline["paths"] if each["request"] == request["id"]]
        assert [request["start_ns"], *(each["end_ns"] for each in path)] == [
            *(each["start_ns"] for each in path),
            request["end_ns"],
        ]
        for part in ("running", "throttled", "runqueue", "blocked"):
            assert request[f"{part}_ns"] == sum(
                each["end_ns"] - each["start_ns"] for each in path if each["state"] == part
            )


@pytest.mark.parametrize("seed", range(5))
def test_jumps_agree_with_a_walk_step_by_step(seed):
    chance = np.random.default_rng(seed)
    hand_offs = HandOffs(np.arange(5, 3000, 5), chance.integers(1, 5, 599), chance.integers(1, 5, 599), np.zeros(599))
    track, starts = Track(), chance.integers(0, 1500, 50)
    track.add(Spans(np.array([0, 1000]), np.array([2000, 3000])), np.array([1, 3]))
    turns = Turns(starts, starts + chance.integers(1, 1500, 50), chance.integers(1, 5, 50), np.arange(50))
    woken = {(ts, tid): waker for ts, tid, waker, _ in zip(*vars(hand_offs).values(), strict=True)}

    def step_by_step(start, end, tid):
        total = 0
        for time in range(end, start, -1):
            tid = woken.get((time, tid), tid)
            total += (tid == 1 and time <= 2000) or (tid == 3 and time > 1000)
        return total

    expected = list(map(step_by_step, turns.start, turns.end, turns.tid, strict=True))
    assert Walk(turns, Trails(Page(hand_offs))).covered(track).tolist() == expected
